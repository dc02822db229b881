"""Who has a result open. A claim is a hidden file beside the result, and expires unless it is renewed."""

import glob
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from slicer.i18n import tr as _

RENEWAL_SECONDS, EXPIRY_SECONDS = 30, 180
_SUFFIX, _MAX_NAME_LENGTH = "open", 64


class Claims:
    """The claims of this Slicer. They inform other readers, and lock nothing."""

    def __init__(self) -> None:
        self._token = secrets.token_hex(8)
        self._directories: set[Path] = set()

    def hold(self, directories: Collection[Path], reader: str) -> None:
        """Write or renew a claim on each of `directories`, and release all others."""
        for directory in self._directories - {*directories}:
            with suppress(OSError):
                self._get_path(directory).unlink()
        self._directories = {*directories}
        for directory in directories:
            with suppress(OSError):  # A read-only result can still be viewed.
                self._get_path(directory).write_text(reader, encoding="utf-8")

    def find_other_readers(self, parent: Path, name: str | None = None) -> dict[Path, str]:
        """Return who else has each result in `parent` open, or only the result `name`."""
        readers = {}
        for path in parent.glob(f".{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 16}.{_SUFFIX}"):
            directory_name, token, _suffix = path.name[1:].rsplit(".", 2)
            with suppress(OSError):  # It was released meanwhile.
                if time.time() - path.stat().st_mtime > EXPIRY_SECONDS:
                    path.unlink()
                elif token != self._token:
                    readers[parent / directory_name] = _read_name(path)
        return readers

    def find_other_reader(self, directory: Path) -> str | None:
        return self.find_other_readers(directory.parent, directory.name).get(directory)

    def _get_path(self, directory: Path) -> Path:
        return directory.parent / f".{directory.name}.{self._token}.{_SUFFIX}"


def _read_name(path: Path) -> str:
    text = ""
    with suppress(PermissionError), path.open(encoding="utf-8", errors="replace") as stream:
        text = " ".join(stream.read(_MAX_NAME_LENGTH).split())
    return text or _("another reader")

"""Replacing several files of a directory, all or none.

The directory itself is never renamed: Windows refuses that while a file in it is open, and every system
refuses it for a mount point. New files are staged inside it, a journal lists the renames, and the last
rename commits. `recover` undoes the renames of a writer that was killed before that.
"""

import filecmp
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pcadetect.errors import InputError
from pcadetect.filesystem.locking import LOCK_FILE, describe_write_error, lock_directory
from pcadetect.filesystem.temporary import unwind_on_sigterm
from pcadetect.paths import hash_file

TRANSACTION_DIRECTORY = ".pcadetect-transaction"
_STAGING, _JOURNAL = f"{TRANSACTION_DIRECTORY}/new", f"{TRANSACTION_DIRECTORY}/journal.json"

type _Rename = tuple[str, str]


@dataclass
class Transaction:
    """The changes to `directory`. Names are POSIX paths relative to it."""

    directory: Path
    removals: set[str] = field(default_factory=set)
    renames: dict[str, str] = field(default_factory=dict)
    """Existing files to keep under another name."""
    expected_sha256: dict[str, str] = field(default_factory=dict)
    """Files that the new content was derived from. If one has been edited since, nothing is written."""

    @property
    def staging_directory(self) -> Path:
        """A file that is written here replaces the file of the same name."""
        return self.directory / _STAGING

    def is_unchanged(self, name: str) -> bool:
        """Tell whether the staged file equals the existing one, which is then left in place."""
        staged, existing = self.staging_directory / name, self.directory / name
        filecmp.clear_cache()
        return staged.is_file() and existing.is_file() and filecmp.cmp(staged, existing, shallow=False)


@contextmanager
def write_atomically(directory: Path, *, marker: str = "", max_mode: int = 0o666) -> Iterator[Transaction]:
    """Yield a transaction, and commit it if the block succeeds. Raises InputError in place of OSError.

    The file `marker` is absent for as long as the directory holds old and new files. A replaced file
    keeps its permissions; a new one gets the directory's defaults, limited to `max_mode`.
    """
    is_new = not directory.exists()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with unwind_on_sigterm(), lock_directory(directory):
            recover(directory)
            try:
                transaction = Transaction(directory)
                # tempfile's mode 0o700 would be an owner-only ACL on Windows, which files keep when moved.
                transaction.staging_directory.mkdir(parents=True)
                denied = (0 if max_mode & stat.S_IRGRP else 0o070) | (0 if max_mode & stat.S_IROTH else 0o007)
                _set_mode(directory / TRANSACTION_DIRECTORY, _get_mode(directory / _STAGING) & ~denied)
                yield transaction
                _commit(transaction, marker, max_mode)
            finally:
                recover(directory)
    except OSError as error:
        raise describe_write_error(directory, error) from error
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


def recover(directory: Path) -> None:
    """Undo an interrupted transaction unless it has committed, and remove its files."""
    if not os.path.lexists(directory / TRANSACTION_DIRECTORY):
        return
    with lock_directory(directory):
        try:
            if (journal := directory / _JOURNAL).exists():
                _roll_back(directory, json.loads(journal.read_bytes()))
                journal.unlink()
            if (directory / TRANSACTION_DIRECTORY).exists():
                shutil.rmtree(directory / TRANSACTION_DIRECTORY, onexc=_remove_read_only)
        except (OSError, ValueError) as error:
            raise InputError(
                f"An interrupted write to {directory} cannot be recovered ({error}). Close the programs "
                "that use its files, check your permissions, and run the command again."
            ) from error


def is_empty(directory: Path) -> bool:
    """Tell whether `directory` is absent, or holds only a lock and a transaction."""
    return not directory.exists() or (
        directory.is_dir()
        and {path.name for path in directory.iterdir()} <= {LOCK_FILE, TRANSACTION_DIRECTORY}
    )


def is_relative_name(name: str) -> bool:
    """Tell whether a path that was read from a file stays inside its directory."""
    return bool(Path(name).parts) and not Path(name).anchor and ".." not in Path(name).parts


def is_in_use(path: Path) -> bool:
    """Tell whether Windows would refuse to move `path`, which is open without FILE_SHARE_DELETE."""
    try:
        path.rename(path)
    except PermissionError:
        return True
    return False


def list_files(directory: Path) -> list[str]:
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def _commit(transaction: Transaction, marker: str, max_mode: int) -> None:
    directory, staging = transaction.directory, transaction.staging_directory
    staged_names = list_files(staging)
    for name in staged_names:
        if name != marker and name not in transaction.renames and transaction.is_unchanged(name):
            (staging / name).unlink()
            continue
        existing = directory / name
        _flush(staging / name)
        mode = _get_mode(existing) if existing.is_file() else _get_mode(staging / name) & max_mode
        _set_mode(staging / name, mode)

    additions = sorted(_list_additions(staging, directory), key=lambda name: name == marker)
    obsolete = {*additions, *transaction.removals.difference(staged_names)} - transaction.renames.keys()
    backups = {
        name: f"{TRANSACTION_DIRECTORY}/old-{index}"
        for index, name in enumerate(sorted(obsolete, key=lambda name: (name != marker, name)))
        if os.path.lexists(directory / name)
    }
    for name in backups:
        if (directory / name).is_dir() or (staging / name).is_dir():
            raise InputError(f"{directory / name} is in the way of this command's output. Move it elsewhere.")
    outgoing = [*backups.items(), *transaction.renames.items()]
    incoming = [(f"{_STAGING}/{name}", name) for name in additions]

    journal = (directory / _JOURNAL).with_suffix(".tmp")
    journal.write_text(json.dumps(outgoing + incoming), encoding="utf-8")
    _flush(journal)
    journal.rename(directory / _JOURNAL)
    _rename_all(directory, outgoing)
    # After the move, so that no edit can come between the comparison and the replacement.
    for name, expected in transaction.expected_sha256.items():
        if hash_file(directory / backups.get(name, name)) != expected:
            raise InputError(
                f"{directory / name} was edited while this command ran. The edit is kept, and nothing "
                "was written. Run the command again."
            )
    _rename_all(directory, incoming)
    for parent in sorted({parent for name in backups for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (directory / parent).rmdir()


def _list_additions(staging: Path, directory: Path, prefix: str = "") -> Iterator[str]:
    """Yield the staged files. A subdirectory that is new moves as a whole."""
    for path in sorted((staging / prefix).iterdir()):
        name = prefix + path.name
        if path.is_dir() and (directory / name).is_dir():
            yield from _list_additions(staging, directory, f"{name}/")
        else:
            yield name


def _rename_all(directory: Path, renames: list[_Rename]) -> None:
    for source, target in renames:
        try:
            (directory / source).rename(directory / target)
        except PermissionError as error:
            raise InputError(
                f"{directory / source.removeprefix(f'{_STAGING}/')} cannot be replaced: {error.strerror}. "
                "Nothing was changed. Close it in other programs, and run the command again."
            ) from error


def _roll_back(directory: Path, renames: list[_Rename]) -> None:
    """It can be interrupted and repeated: each step is decided by which of its two paths exists."""
    if not all(is_relative_name(name) for rename in renames for name in rename):
        raise ValueError("its journal names a path outside the directory")
    if renames and not os.path.lexists(directory / renames[-1][0]):
        return
    for source, target in reversed(renames):
        if os.path.lexists(directory / target) and not os.path.lexists(directory / source):
            (directory / target).rename(directory / source)


def _flush(path: Path) -> None:
    with path.open("r+b") as stream:  # Windows flushes only a handle with write access.
        os.fsync(stream.fileno())


def _get_mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _set_mode(path: Path, mode: int) -> None:
    if _get_mode(path) != mode:  # A file system without modes refuses chmod, and reports one mode for all.
        path.chmod(mode)


def _remove_read_only(remove: Callable[[str], object], path: str, error: BaseException) -> None:
    """Windows does not delete a read-only file."""
    if remove is not os.unlink:
        raise error
    Path(path).chmod(stat.S_IWRITE)
    remove(path)

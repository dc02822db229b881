"""The exception whose message is shown to users without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from pcadetect.contract.notices import PLAIN_TEXT, Notice, create_notice

_EXTRA_BY_MODULE = {
    **dict.fromkeys(
        ("ignite", "imblearn", "joblib", "matplotlib", "openpyxl", "pandas", "picai_eval", "sklearn"), "train"
    ),
    **dict.fromkeys(("huggingface_hub", "platformdirs", "timm"), "deep"),
    "openslide": "slides",
}


class InputError(Exception):
    """Input that cannot be used. The message names the file, the cause and the remedy.

    Each argument is a part of the message: a string or, if it names a command-line option, a `Notice`.
    """

    @property
    def notices(self) -> list[Notice]:
        return [
            part if isinstance(part, Notice) else create_notice(PLAIN_TEXT, text=str(part))
            for part in self.args
        ]

    def __str__(self) -> str:
        return " ".join(notice.format_text() for notice in self.notices)


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """End the process with a message and status 2, and no traceback, on an InputError or a missing extra."""
    try:
        yield
    except InputError as error:
        _exit_with_message(str(error))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_BY_MODULE:
            raise
        command = f'pip install ".[{_EXTRA_BY_MODULE[error.name]}]"'
        _exit_with_message(f"This command needs {error.name}. In the checkout, run: {command}")


def _exit_with_message(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    raise SystemExit(2) from None

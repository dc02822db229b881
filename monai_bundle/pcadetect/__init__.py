"""PcaDetection: a second reader for prostate MRI, for research.

Example:
    >>> from pcadetect import Analyser, Request
    >>> result = Analyser().run(Request.checked(study="dicom", output_dir="out", psa=8.3))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcadetect.analysis import Analyser, Analysis
    from pcadetect.errors import InputError
    from pcadetect.findings.result import Lesion, Reading, Result
    from pcadetect.request import Request

__version__ = "0.3.0"
__all__ = ["Analyser", "Analysis", "InputError", "Lesion", "Reading", "Request", "Result"]

_MODULE_BY_NAME = {
    **dict.fromkeys(("Analyser", "Analysis"), "analysis"),
    "InputError": "errors",
    "Request": "request",
    **dict.fromkeys(("Lesion", "Reading", "Result"), "findings.result"),
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import pcadetect` needs only the standard library."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

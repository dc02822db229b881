"""Fast startup for processes that only analyse studies."""

import ctypes
import gc
import platform
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pcadetect.analysis import Analyser

UNUSED_BY_ANALYSIS = (
    "huggingface_hub",
    "ignite",
    "matplotlib",
    "nibabel",
    "openslide",
    "pandas",
    "scipy.signal",
    "sklearn",
    "torchvision",
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class ImportBlocker:
    """A meta path finder under which importing any of `module_names` fails as if it were not installed."""

    def __init__(self, module_names: Collection[str]) -> None:
        self.module_names = module_names

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.module_names:
            # With a `name` attribute, Python 3.15's traceback module would search sys.path for similar names.
            raise ModuleNotFoundError(f"No module named {name!r}")


def load_analyser(device: str) -> "Analyser":
    """Build the pipeline without importing MONAI's optional dependencies.

    MONAI imports each of them that is installed, which takes longer than a whole analysis. It works
    without them, and they are hidden only while it loads. This changes what MONAI can do in this
    process, so it is for our own processes, and not for a program that uses the library.
    """
    _configure_malloc()
    gc.disable()  # Importing makes a million objects and no garbage.
    sys.meta_path.insert(0, blocker := ImportBlocker(UNUSED_BY_ANALYSIS))
    try:
        import monai  # noqa: F401
    finally:
        sys.meta_path.remove(blocker)
        gc.freeze()
        gc.enable()
    from pcadetect.analysis import Analyser

    return Analyser(device)


def _configure_malloc() -> None:
    """Keep freed memory. By default glibc unmaps each large array, and the next needs zeroed pages."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)

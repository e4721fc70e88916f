"""The CPU driver, which runs kernels from shared libraries on a pool of threads.

To run your own kernels, compile them against `kernel.h` and pack them in a `DylibExecutable`.
"""

from pathlib import Path

from tensmith.formats.dlib import DylibExecutable

__all__ = ["INCLUDE_FOLDER", "DylibExecutable"]

INCLUDE_FOLDER = Path(__file__).with_name("core")
"""The folder that holds `kernel.h`."""

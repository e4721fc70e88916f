"""Makes `import onnxruntime` give `tensmith.ort`, and steps aside where the real one is needed."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import PathFinder
from types import ModuleType

NAME = "onnxruntime"
FOLDER = os.path.join(os.path.dirname(__file__), "path")
"""With this on its path, another process gets the stand-in too."""

_displaced: dict[str, ModuleType] = {}


def put_in_place(modules: Mapping[str, ModuleType]) -> None:
    """`modules` are by the names under which they are to be imported."""
    package = modules[NAME]
    if sys.modules.get(NAME) is package:
        return
    _displaced.update(_swap(modules))
    # The real package's tools, such as `onnxruntime.quantization`, are Python, and still work.
    if real := PathFinder.find_spec(NAME, _path_without_folder()):
        package.__path__ = [package.__path__[0], *(real.submodule_search_locations or ())]
    if FOLDER not in sys.path:  # which `multiprocessing` hands to its workers
        sys.path.insert(1, FOLDER)  # Programs look for their own folder in the first place.


@contextmanager
def set_aside() -> Iterator[None]:
    """Imports inside the block get the real package."""
    path = list(sys.path)
    if FOLDER not in path and getattr(sys.modules.get(NAME), "__name__", NAME) == NAME:
        yield
        return
    stand_ins = _swap(_displaced)
    sys.path[:] = _path_without_folder()
    try:
        yield
    finally:
        _displaced.update(_swap(stand_ins))
        sys.path[:] = path


def _swap(modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == NAME]
    removed = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    return removed


def _path_without_folder() -> list[str]:
    return [entry for entry in sys.path if entry != FOLDER]

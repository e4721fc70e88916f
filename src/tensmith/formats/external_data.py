"""Where the files of an ONNX model's external data lie."""

import os
from collections.abc import Iterator
from pathlib import Path


def relative_path(location: str) -> Path:
    return Path(os.path.normpath(location.replace("\\", "/")))


def data_folders(model: Path) -> Iterator[Path]:
    """Its own, and then that of each file that it is a link to."""
    yield model.parent
    while model.is_symlink():
        model = model.parent / model.readlink()
        yield model.parent


def data_path(model: Path, location: str) -> Path:
    """In the first of those folders that has it, or else in the model's own."""
    paths = [folder / relative_path(location) for folder in data_folders(model)]
    return next((path for path in paths if path.exists()), paths[0])

"""Finds a model's folder, on disk or on the Hugging Face Hub, and the files in it that count."""

import json
import os
import re
from fnmatch import fnmatch
from pathlib import Path

from tensmith.errors import CompileError

# Neither code nor pickles are among these.
_PATTERNS = ("*.json", "model*.safetensors", "*.jinja", "*.model", "*.txt", "*.spm")
_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FILE_NAME = re.compile(r".*\.(tsm|onnx|tflite|mlir|pt2|pt|pb|gguf|safetensors)", re.IGNORECASE)


def is_hub_name(source: str) -> bool:
    """What exists here, or is named like a model's file, is never looked for elsewhere."""
    is_local = os.path.lexists(source) or _FILE_NAME.fullmatch(source)
    return not is_local and bool(_HUB_NAME.fullmatch(source))


def folder_of(source: str | os.PathLike[str]) -> Path:
    """Only a `str` can be a name on the hub."""
    folder = _download(source) if isinstance(source, str) and is_hub_name(source) else Path(source)
    if not folder.is_dir():
        found = "it is a file" if folder.exists() else "there is no such folder"
        raise CompileError(
            f"cannot read {source}: {found}; expected a folder that transformers has saved, "
            "or a name on the Hugging Face Hub"
        )
    names = {file.name for file in files_in(folder)}
    if "config.json" not in names:
        raise CompileError(f"{source} has no config.json, so it is no model of transformers")
    if missing := sorted(_weight_files(folder) - names):
        raise CompileError(
            f"{source} lacks the weights {missing[0]}. Only files named model*.safetensors are "
            "read: a pickle, such as pytorch_model.bin, can run code"
        )
    return folder


def files_in(folder: Path) -> list[Path]:
    """All that compiling may read."""
    files = (file for file in folder.iterdir() if file.is_file())
    return sorted(file for file in files if any(fnmatch(file.name, p) for p in _PATTERNS))


def _weight_files(folder: Path) -> set[str]:
    if (folder / _WEIGHTS).is_file() or not (folder / _INDEX).is_file():
        return {_WEIGHTS}
    try:
        names = set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())
        others = sorted(name for name in names if not name.endswith(".safetensors"))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CompileError(f"{folder / _INDEX} is damaged: {error!r}") from None
    if others:
        raise CompileError(f"{folder / _INDEX} names {others[0]}, which is no safetensors file")
    return names


def _download(name: str) -> Path:
    """With no network, this gives what was downloaded before."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        """Shown only for a wait, and only in a terminal."""

        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(*arguments, **options | {"delay": 1, "leave": False, "disable": None})

    try:
        files = {"allow_patterns": [*_PATTERNS], "ignore_patterns": "*/*"}
        return Path(snapshot_download(name, **files, tqdm_class=Bar))
    except Exception as error:  # Those of its HTTP client pass through.
        cause = " ".join(str(error).split())
        raise CompileError(
            f"there is no folder {name}, and the Hugging Face Hub gave no such model: {cause}"
        ) from None

"""Telling what kind of file a source is, and what to do about those that are no source model."""

import zipfile
from io import BytesIO
from pathlib import Path
from typing import Literal

from tensmith.errors import CompileError

Format = Literal["onnx", "tflite", "mlir", "pt2"]

_HEAD_BYTES = 64
_EXPORT_TORCH = (
    "load it into its torch.nn.Module and compile that with example inputs, "
    "or save torch.export.export(...) as a .pt2 file"
)
_EXPORT_ONNX = "export the model to ONNX, and compile that"
_CONVERT = "convert it to TFLite, or to ONNX with tf2onnx"

# What a file is that has these bytes at this offset, and what to do about it.
_SIGNATURES = {
    (4, b"ORTM"): "in ONNX Runtime's own format; compile the .onnx file that it was made from",
    (0, b"GGUF"): f"a GGUF file, which holds weights but no graph; {_EXPORT_ONNX}",
    (0, b"\x89HDF"): f"a Keras HDF5 file; {_CONVERT}",
    (0, b"\x93NUMPY"): "a NumPy array, not a model",
    (0, b"ML\xefR"): "MLIR bytecode; print it as text, and compile that",
    (0, b"\x1f\x8b"): "a gzip archive; unpack it first",
    (0, b"\x80\x02"): f"a pickled PyTorch checkpoint, such as a state dict; {_EXPORT_TORCH}",
    (0, b"\x80\x04"): f"a pickle, such as a state dict; {_EXPORT_TORCH}",
    (0, b"<!DOCTYPE"): "a web page, not a model; download the raw file instead",
    (0, b"<!doctype"): "a web page, not a model; download the raw file instead",
}
# The same for a ZIP archive with a member whose name ends so. The first match counts.
_MEMBERS = {
    "constants.pkl": "a TorchScript archive; export the original module with torch.export instead",
    "data.pkl": f"a PyTorch checkpoint, such as a state dict, with no graph; {_EXPORT_TORCH}",
    "model.weights.h5": f"a Keras archive; {_CONVERT}",
    "tensmith.json": "already compiled; open it with tensmith.load or tensmith run",
    "": "a ZIP archive that holds no exported program",
}


def identify(source: Path | bytes) -> Format:
    """Goes by the contents, and by the extension only where those leave it open."""
    name, head = (
        name_of(source),
        _head(source) if isinstance(source, Path) else source[:_HEAD_BYTES],
    )
    if not head:
        raise CompileError(f"{name} is empty")
    refuse_lfs_pointer(source, head)
    path = source if isinstance(source, Path) else Path("model.onnx")
    suffix = path.suffix.lower()
    if head.startswith(b"TFL3", 4):
        return "tflite"
    if head.startswith(b"PK\x03\x04"):
        return _identify_archive(source)
    for (offset, signature), advice in _SIGNATURES.items():
        if head.startswith(signature, offset):
            raise CompileError(f"{name} is {advice}")
    if head[8:10] == b'{"' and head[5:8] == bytes(3):
        raise CompileError(
            f"{name} is a safetensors file, with weights but no graph; {_EXPORT_TORCH}"
        )
    if suffix == ".mlir" or head.lstrip().startswith((b"module", b"func.func", b"//", b"#")):
        return "mlir"
    if suffix == ".onnx" or (head[:1] == b"\x08" and path.name != "saved_model.pb"):
        return "onnx"
    raise CompileError(
        f"{path} is not a model that can be compiled: expected .onnx, .tflite, .mlir or .pt2"
    )


def name_of(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the file in memory"


def refuse_lfs_pointer(source: Path | bytes, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise CompileError(
            f"{name_of(source)} is a Git LFS pointer, not the file itself; "
            "run 'git lfs pull' to fetch it"
        )


def _head(path: Path) -> bytes:
    if path.is_dir():
        found = sorted(file.name for file in path.iterdir() if file.suffix.lower() == ".onnx")
        hint = f", such as {path / found[0]}" if found else ""
        raise CompileError(f"{path} is a folder; give the path of a model file{hint}")
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def _identify_archive(source: Path | bytes) -> Format:
    name = name_of(source)
    try:
        with zipfile.ZipFile(source if isinstance(source, Path) else BytesIO(source)) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise CompileError(f"{name} is a ZIP archive that is damaged or cut short") from None
    if any(n.endswith(("archive_format", "serialized_exported_program.json")) for n in names):
        return "pt2"
    advice = next(
        text for end, text in _MEMBERS.items() if any(n.endswith(end) for n in [*names, ""])
    )
    raise CompileError(f"{name} is {advice}")

"""Arrays in `.npy`, `.npz`, `.safetensors` and ONNX `.pb` files."""

import io
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import InputError
from tensmith.formats import safetensors_file
from tensmith.formats.atomic import atomic_write

Entry: TypeAlias = "tuple[str | None, NDArray[Any]]"
"""An array, and its name if the file gives it one."""

WRITABLE_SUFFIXES = (".npy", ".npz", ".safetensors")


def read_tensors(path: Path) -> list[Entry]:
    """Every array in the file. Nothing in it is ever unpickled."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    kind, read = _reader_for(path, data)
    try:
        return read(data)
    except ImportError as error:
        raise InputError(f"reading {path} needs the package {error.name}") from None
    except Exception as error:  # Each library has errors of its own for a bad file.
        raise InputError(f"cannot read {path} as {kind}: {error}") from None


def _reader_for(path: Path, data: bytes) -> tuple[str, Callable[[bytes], list[Entry]]]:
    readers = {
        ".npy": _read_npy,
        ".npz": _read_npz,
        ".safetensors": _read_safetensors,
        ".pb": _read_onnx,
    }
    kind = {b"\x93NUM": ".npy", b"PK\x03\x04": ".npz"}.get(data[:4], path.suffix.lower())
    if kind not in readers:
        raise InputError(
            f"{path} is none of {', '.join(readers)}; for raw bytes, write 2x3xf32=@{path}"
        )
    return kind, readers[kind]


def _read_npy(data: bytes) -> list[Entry]:
    """As in IREE, one file may hold several arrays, end to end."""
    file = io.BytesIO(data)
    entries: list[Entry] = []
    while not entries or file.tell() < len(data):
        entries.append((None, np.lib.format.read_array(file, allow_pickle=False)))
    return entries


def _read_npz(data: bytes) -> list[Entry]:
    with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
        unnamed = archive.files == [f"arr_{n}" for n in range(len(archive.files))]
        return [(None if unnamed else name, archive[name]) for name in archive.files]


def _read_safetensors(data: bytes) -> list[Entry]:
    return list(safetensors_file.decode(data)[0].items())


def _read_onnx(data: bytes) -> list[Entry]:
    import onnx

    tensor = onnx.load_tensor_from_string(data)
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it is not an ONNX tensor with its data inside")
    return [(tensor.name or None, onnx.numpy_helper.to_array(tensor))]


def write_tensors(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes the format that the suffix names, which is one of `WRITABLE_SUFFIXES`."""
    with atomic_write(path) as file:
        if path.suffix.lower() == ".safetensors":
            if texts := [name for name, array in arrays.items() if array.dtype.kind == "O"]:
                raise InputError(f"{path} cannot hold the strings of {texts[0]!r}; use a .npz file")
            file.write(safetensors_file.encode(arrays))
        elif path.suffix.lower() == ".npz":
            with zipfile.ZipFile(file, "w") as archive:  # np.savez reserves some names.
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_npy(member, array)
        else:
            for array in arrays.values():
                _write_npy(file, array)


def _write_npy(file: BinaryIO | Any, array: NDArray[Any]) -> None:
    np.lib.format.write_array(file, widen(array), allow_pickle=False)


def widen(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy can neither save nor print bfloat16 and its kin, but float32 holds them all.

    Nor can it save Python's strings, but it has a type of its own for text.
    """
    if array.dtype.kind == "O":
        return array.astype(str)
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)

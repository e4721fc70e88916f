"""Compiled programs on disk, under the hash of all that they were made from.

Processes share the folder without locks. An entry appears by a rename, its checksums are checked
when it is read, and nothing depends on it afterwards. Whatever goes wrong counts as a miss.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

import tensmith
from tensmith.compiler.frontends import formats
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.errors import CompileError, LoadError
from tensmith.formats.cache_folder import cache_folder, trim
from tensmith.formats.program import Program

Part: TypeAlias = str | bytes | NDArray[Any]

_FOLDER_VARIABLE = "TENSMITH_COMPILE_CACHE"
_LIMIT_VARIABLE = "TENSMITH_COMPILE_CACHE_MB"
_DEFAULT_MEGABYTES = 4000
_ENTRIES = f"{'[0-9a-f]' * 32}.tsm"
_TRANSLATORS = ("llvmlite", "onnx", "torch")  # the packages that have a say in a program


def compile_file(path: Path, **options: Any) -> Program:
    """`tensmith.compile`, through the cache."""
    return cached(
        lambda: [repr(sorted(options.items())), *_contents(path)],
        lambda: tensmith.compile(path, **options),
    )


def cached(describe: Callable[[], Iterable[Part]], build: Callable[[], Program]) -> Program:
    """What `build` gives, or gave before. `describe` lists the source's contents and options."""
    if not (limit := _limit_bytes()):
        return build()
    folder = Path(os.environ.get(_FOLDER_VARIABLE) or cache_folder() / "programs").expanduser()
    key = _key(describe())
    entry = folder / f"{key}.tsm"
    with suppress(LoadError):
        program = Program.open(entry)
        with suppress(OSError):
            os.utime(entry)
        return program
    program = build()
    fits = sum(blob.size for blob in program.blobs.values()) <= limit
    if fits and _key(describe()) == key:  # The source may have changed meanwhile.
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            program.save(entry)
            trim(folder, _ENTRIES, limit)
    return program


def _limit_bytes() -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise CompileError(f"{_LIMIT_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def _contents(path: Path) -> Iterator[Part]:
    kind = formats.identify(path)
    if kind == "onnx":
        from tensmith.compiler.frontends.onnx import files
        from tensmith.compiler.frontends.onnx.tensors import external_tensors

        model, weights = files.load(path)
        yield model.SerializeToString(deterministic=True)
        yield from map(weights.array, external_tensors(model))
        return
    if kind == "mlir":
        yield str(path)  # Its errors quote the path.
    yield np.memmap(path, mode="r")


def _key(parts: Iterable[Part]) -> str:
    digest = xxh3_128(_compiler())
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            data = part if isinstance(part, bytes) else ascii(part).encode()
            digest.update(b"%d:%b" % (len(data), data))
    return digest.hexdigest()


@cache
def _compiler() -> bytes:
    """Tells compilers and CPUs apart. In a checkout, the code changes and the version does not."""
    digest = xxh3_128(f"{tensmith.__version__} {parse_target('cpu')}".encode())
    for package in _TRANSLATORS:
        with suppress(metadata.PackageNotFoundError):
            digest.update(f"{package} {metadata.version(package)}".encode())
    for source in sorted(Path(tensmith.__file__).parent.rglob("*.py")):
        with suppress(OSError):
            digest.update(source.read_bytes())
    return digest.digest()

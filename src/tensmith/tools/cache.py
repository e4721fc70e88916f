"""Compiled programs on disk, under the hash of all that they were made from.

Processes share the folder without locks. An entry appears by a rename, its checksums are checked
when it is read, and nothing depends on it afterwards. Whatever goes wrong counts as a miss.
A hit imports nothing of the compiler, which takes longer than loading most programs.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

import tensmith
from tensmith import hal
from tensmith.errors import CompileError, LoadError
from tensmith.formats.blobs import Blobs
from tensmith.formats.cache_folder import cache_folder, trim
from tensmith.formats.external_data import data_path
from tensmith.formats.manifest import Manifest
from tensmith.formats.program import Program

Part: TypeAlias = str | bytes | NDArray[Any]

_FOLDER_VARIABLE = "TENSMITH_COMPILE_CACHE"
_LIMIT_VARIABLE = "TENSMITH_COMPILE_CACHE_MB"
_ENTRIES = f"{'[0-9a-f]' * 32}.tsm"
_TRANSLATORS = ("llvmlite", "onnx", "torch", "transformers")  # They have a say in a program.


class Shelf(NamedTuple):
    """A part of the cache, whose entries do not crowd out those of another."""

    subfolder: str
    default_megabytes: int


_MAIN_SHELF = Shelf("", 4000)


def compile_file(path: Path, values: Mapping[str, object], **options: Any) -> Program:
    """`tensmith.compile`, through the cache."""
    return cached(
        lambda: [fingerprint(path), repr(sorted(options.items())), *parts_of(values)],
        lambda: tensmith.compile(path, values=values, **options),
    )


def cached(
    describe: Callable[[], Iterable[Part]], build: Callable[[], Program], shelf: Shelf = _MAIN_SHELF
) -> Program:
    """What `build` gives, or gave before. `describe` lists the source's contents and options."""
    if not (limit := _limit_bytes(shelf)):
        return build()
    folder = Path(os.environ.get(_FOLDER_VARIABLE) or cache_folder() / "programs").expanduser()
    key = _key(describe())
    entry = folder / shelf.subfolder / f"{key}.tsm"
    with suppress(LoadError):
        program = Program.open(entry)
        with suppress(OSError):
            os.utime(entry)
        return program
    program = build()
    fits = sum(blob.size for blob in program.blobs.values()) <= limit
    if fits and _key(describe()) == key:  # The source may have changed meanwhile.
        with suppress(OSError):
            for level in folder, entry.parent:
                level.mkdir(0o700, parents=True, exist_ok=True)
            program.save(entry)
            trim(entry.parent, _ENTRIES, limit)
    return program


def remembered(describe: Callable[[], Iterable[Part]], find_out: Callable[[], object]) -> Any:
    """The same for what is learnt of a source, as JSON. An entry with no code holds it."""

    def build() -> Program:
        return Program(Manifest((), (), metadata={"note": json.dumps(find_out())}), Blobs())

    return json.loads(cached(lambda: ["note", *describe()], build).manifest.metadata["note"])


def fingerprint(source: Path | bytes) -> str:
    """A hash of all that a source's program depends on, such as a model's external data."""
    if isinstance(source, bytes):
        return _key([np.frombuffer(source, np.uint8)])
    try:
        own = _key([contents(source)])
        quoted, places = remembered(lambda: [own, str(source.absolute())], lambda: _needs(source))
        data = [data_path(source, place) for place in places]  # A link may lead elsewhere by now.
        others: list[Part] = [*map(contents, data), *[str(source)] * quoted]
        return _key([own, *others]) if others else own
    except (OSError, ValueError) as error:
        _needs(source)  # It explains best what is wrong with a file.
        raise CompileError(f"cannot read {source}: {error}") from None


def parts_of(values: Mapping[str, object]) -> Iterator[Part]:
    """Of `values=`. The text of an array leaves out most of it."""
    for name, value in sorted(values.items()):
        yield from (name, value if isinstance(value, np.ndarray) else repr(value))


def contents(path: Path) -> NDArray[np.uint8]:
    return np.memmap(path, mode="r") if os.path.getsize(path) else np.empty(0, np.uint8)


def _needs(path: Path) -> tuple[bool, list[str]]:
    """Whether the program's errors quote the path, and the locations of its external data."""
    from tensmith.compiler.frontends import formats

    if (kind := formats.identify(path)) != "onnx":
        return kind == "mlir", []
    from tensmith.compiler.frontends.onnx import files

    model, weights = files.load(path)
    locations = files.data_locations(model)
    for location, tensor in locations.items():
        weights.resolve(location, tensor)  # It refuses a file that is missing or out of bounds.
    return False, sorted(locations)


def _limit_bytes(shelf: Shelf) -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "").strip() or str(shelf.default_megabytes)
    if not text.isdecimal():
        raise CompileError(f"{_LIMIT_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def _key(parts: Iterable[Part]) -> str:
    digest = xxh3_128(_compiler())
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            data = part if isinstance(part, bytes) else ascii(part).encode()
            digest.update(b"%d:" % len(data))
            digest.update(data)
    return digest.hexdigest()


@cache
def _compiler() -> bytes:
    """Tells compilers and CPUs apart. In a checkout, the code changes and the version does not."""
    [cpu] = hal.get_driver("dylib").list_devices()
    releases = [[record.name for record in _records_of(package)] for package in _TRANSLATORS]
    machine = cpu.name, cpu.platform, cpu.features
    return xxh3_128(ascii([tensmith.__version__, *_code(), releases, machine]).encode()).digest()


def _code() -> Iterator[object]:
    """The hashes that an installer has listed, or else what shows an edit, as for `.pyc` files.

    Reading every file would take as long as loading a small model.
    """
    for record in _records_of("tensmith"):
        with suppress(OSError):
            lines = (record / "RECORD").read_bytes().splitlines()
            yield sorted(line for line in lines if re.match(rb"tensmith/.*\.py,", line))
            return
    for folder, folders, names in os.walk(os.path.dirname(tensmith.__file__)):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for path in sorted(f"{folder}/{name}" for name in names if name.endswith(".py")):
            with suppress(OSError):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns


def _records_of(package: str) -> list[Path]:
    """The folders that an installer left beside it. `importlib.metadata` is slow to import."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return []
    parent = Path(spec.origin).parents[1]
    return [parent / name for name in sorted(os.listdir(parent)) if name.startswith(f"{package}-")]

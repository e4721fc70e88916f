"""From a name, a folder or a file to a `LanguageModel`, by way of the compile cache."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import tensmith
from tensmith.errors import CompileError, LoadError, explain_missing_package
from tensmith.formats.program import Program
from tensmith.llm.model import LanguageModel
from tensmith.llm.options import CAPACITY, ROWS, Options, texts_of
from tensmith.runtime.devices import families_for
from tensmith.tools import cache as compile_cache
from tensmith.tools.model_folders import files_in, folder_of

Source: TypeAlias = str | os.PathLike[str]

_SHELF = compile_cache.Shelf("llm", 50_000)


def compile(
    source: Source,
    *,
    targets: str | Sequence[str] = "cpu",
    weights: str | None = None,
    precision: str | None = None,
    calibration: Iterable[str] | None = None,
    capacity: int = CAPACITY,
    rows: int = ROWS,
    cache: str | None = None,
) -> Program:
    """Compiles the model in a folder, or of a name on the Hugging Face Hub, with its tokenizer.

    The options are those of `tensmith.compile`, except that `calibration` holds texts.
    With integer `weights`, `precision` is "int8" unless it is given.
    `capacity` is lowered to the positions that the model has.
    """
    options = Options(targets, weights, precision, texts_of(calibration), capacity, rows, cache)
    return _compile(folder_of(source), options)


def load(
    source: Source | Program,
    *,
    device: str = "cpu",
    threads: int | None = None,
    mmap: bool = False,
    **options: Any,
) -> LanguageModel:
    """Loads a `.tsm` file or a `Program`, or else what `compile` gives, or gave before.

    `options` are those of `compile`, but for `targets`. The rest is as for `tensmith.load`.
    """
    if unknown := options.keys() - {field.name for field in fields(Options)[1:]}:
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown)!r}")
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, str | os.PathLike) and not _is_file(source):
        options["calibration"] = texts_of(options.get("calibration"))
        source = _compile_once(folder_of(source), Options(families_for(device), **options))
    elif options:
        raise LoadError(f"this model is compiled already, so {min(options)} cannot be chosen")
    with ExitStack() as on_failure:
        model = LanguageModel(
            on_failure.enter_context(tensmith.load(source, device, threads, mmap))
        )
        on_failure.pop_all()
    return model


def _is_file(source: Source) -> bool:
    return os.path.isfile(source) or Path(source).suffix.lower() == ".tsm"


def _compile_once(folder: Path, options: Options) -> Program:
    def describe() -> Iterator[compile_cache.Part]:
        yield from ("llm", repr(options))
        for file in files_in(folder):
            yield from (file.name, compile_cache.contents(file))

    return compile_cache.cached(describe, lambda: _compile(folder, options), _SHELF)


def _compile(folder: Path, options: Options) -> Program:
    try:
        pretrained = import_module("tensmith.llm.pretrained")
    except ModuleNotFoundError as error:
        raise CompileError(explain_missing_package(error)) from None
    program: Program = pretrained.compile_folder(folder, options)
    return program

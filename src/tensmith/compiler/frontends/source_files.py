"""Which files a compilation reads, so that no output replaces one of them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tensmith.compiler.frontends import formats
from tensmith.errors import CompileError


def files_of(source: object) -> list[Path]:
    """`source` is as for `tensmith.compile`. What is wrong with it is left to the importer."""
    if isinstance(source, Mapping):
        return [path for entry in source.values() for path in files_of(entry)]
    if not isinstance(source, str | os.PathLike):
        return []
    paths = [Path(source)]
    with suppress(CompileError, OSError):
        if paths[0].is_file() and formats.identify(paths[0]) == "onnx":
            from tensmith.compiler.frontends.onnx.files import data_files

            paths += data_files(paths[0])
    return paths

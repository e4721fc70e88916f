"""A session's model, and what the compile cache knows of it.

Only a miss imports `graphs`, and with that the compiler.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

import tensmith
from tensmith.errors import CompileError
from tensmith.formats.atomic import atomic_write, is_same_file
from tensmith.formats.program import Program
from tensmith.ort import errors
from tensmith.ort.cases import Case
from tensmith.ort.interface import Interface
from tensmith.tools import cache

if TYPE_CHECKING:
    from tensmith.ort.graphs import Graph

_LARGEST_HELD = 32 << 20  # bytes


class Edits(NamedTuple):
    """What a session's options change of its model."""

    sizes_by_name: dict[str, int]
    sizes_by_denotation: dict[str, int]
    required: list[str]
    """Those of the initializers that the model must have. Others may be meant for another."""
    initializers: dict[str, NDArray[Any]]


class Source:
    def __init__(self, file: Path | bytes, edits: Edits) -> None:
        self._file = file.absolute() if isinstance(file, Path) else file
        self._path = self._file if isinstance(self._file, Path) else None
        self._edits = edits = deepcopy(edits)
        try:
            self._fingerprint = cache.fingerprint(self._file)
            self._parts = [self._fingerprint, repr(edits[:-1]), *cache.parts_of(edits.initializers)]
            described = self.remembered("interface", self._describe)
        except CompileError as error:
            is_missing = isinstance(file, Path) and not file.exists()
            raise (errors.NoSuchFile if is_missing else errors.InvalidProtobuf)(error) from None
        self._stands_alone = described.pop("stands_alone")
        self.interface = Interface(**described)
        if isinstance(file, Path) and file.stat().st_size <= _LARGEST_HELD:
            self.hold()

    def hold(self) -> None:
        """Takes the file into memory if it can, so that later cases do not depend on it."""
        if isinstance(self._file, Path) and self._stands_alone:
            self._file = self._file.read_bytes()

    def require_data_in(self, folder: Path) -> None:
        is_own = self._path is not None and self._path.parent.resolve() == folder.resolve()
        if not (is_own or self._stands_alone):
            raise errors.NotImplemented(
                f"Tensmith reads external data from beside the model's file, not from {folder}"
            )

    def copy_to(self, path: str) -> None:
        if self._edits.initializers or not self._stands_alone:
            raise errors.NotImplemented("a model whose weights lie elsewhere cannot be saved")
        if self._path is None or not is_same_file(self._path, path):
            with atomic_write(path) as copy:
                copy.write(self._file if isinstance(self._file, bytes) else self._file.read_bytes())

    def program(self, case: Case, target: str) -> Program:
        def build() -> Program:
            with self._opened() as graph:
                return tensmith.compile(graph.of_case(case, self.interface), targets=target)

        return cache.cached(lambda: [*self._parts, target, repr(case)], build)

    def check(self, case: Case) -> None:
        """Raises the `CompileError` that the model itself gives, in a fraction of the time."""
        with self._opened() as graph:
            graph.check(case, self.interface)

    def remembered(self, question: object, find_out: Callable[[], object]) -> Any:
        return cache.remembered(lambda: [*self._parts, repr(question)], find_out)

    def _describe(self) -> dict[str, Any]:
        with self._opened() as graph:
            graph.refuse_unknown_ops()
            return graph.describe()

    @contextmanager
    def _opened(self) -> Iterator[Graph]:
        from tensmith.ort.graphs import Graph

        try:
            yield Graph(self._file, *self._edits)
        finally:
            self._refuse_change()

    def _refuse_change(self) -> None:
        is_there = isinstance(self._file, bytes) or self._file.exists()
        if not is_there or cache.fingerprint(self._file) != self._fingerprint:
            raise errors.Fail(
                "these inputs need the model to be compiled again, but its file has changed since "
                "the session opened; open a new session"
            )

"""Finds a program for each feed: one that is loaded, or else one for the case that it meets."""

from __future__ import annotations

import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import tensmith
from tensmith.errors import CompileError, InputError, LoadError
from tensmith.formats.manifest import RANDOM_NAME
from tensmith.hal.fork import call_after_fork
from tensmith.ort import cases
from tensmith.ort.cases import Case, Pin
from tensmith.ort.containers import unpack
from tensmith.ort.interface import Feed
from tensmith.ort.source import Source

_MOST_LOADED = 16
_MOST_BYTES = 1 << 30  # of the programs of a session, beyond two

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Chooses the random numbers of the sessions that open from now on."""
    global _seed
    _seed = int(seed)


class Programs:
    """Any number of threads may run. Those that need a new program take turns."""

    def __init__(self, source: Source, device: str, threads: int | None) -> None:
        self.device = device
        self._source, self._threads, self._seed = source, threads, _seed
        self._loaded: tuple[_Loaded, ...] = ()
        """The latest used comes first. The tuple is replaced whole, so readers need no lock."""
        self.after_fork()
        call_after_fork(self)
        interface = source.interface
        case = cases.declared(interface)
        is_ready = case is not None and self._compiles(case)
        if case is not None and is_ready:
            self._load(case)
        elif case is not None and not cases.can_be_narrowed(case):
            source.check(case)
        if interface.defaults or not is_ready:
            source.hold()

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def run(self, feed: Feed, keeps: bool) -> list[Any]:
        """If it `keeps` them, the outputs of a program on CUDA stay on the device."""
        tried, refusal = self._loaded, None
        for loaded in tried:
            if loaded.takes(feed):
                try:
                    outputs = loaded.run(feed, keeps)
                except InputError:
                    continue
                if loaded is not tried[0]:
                    self._put_first(loaded)
                return outputs
        self._source.interface.check_shapes(feed)
        for case in cases.ladder(self._source.interface, feed):
            try:
                with self._lock:
                    loaded = self._load(self._compilable(case, feed))
                return loaded.run(feed, keeps)
            except (CompileError, InputError) as error:
                refusal = refusal or error
        assert refusal is not None
        raise refusal

    def _compilable(self, wide: Case, feed: Feed) -> Case:
        """The case, with as little more pinned as the model needs."""
        if self._compiles(wide):
            return wide
        usual = cases.pinned(wide, feed, self._needed(wide, feed, wide))
        if self._compiles(usual):
            return usual
        exact = cases.pinned(wide, feed, cases.all_pins(wide, feed))  # as on another branch
        return cases.pinned(wide, feed, self._needed(wide, feed, exact))

    def _compiles(self, case: Case) -> bool:
        def find_out() -> bool:
            try:
                self._load(case)
            except CompileError:
                if self._imports(case):  # The model is not at fault, so this must not be kept.
                    raise
                return False
            return True

        return bool(self._source.remembered(("compiles", case), find_out))

    def _needed(self, wide: Case, feed: Feed, asker: Case) -> list[Pin]:
        """The fewest pins that the model compiles with. All feeds of the `asker` get one answer."""

        def find_out() -> list[Pin]:
            pins = cases.all_pins(wide, feed)
            self._source.check(cases.pinned(wide, feed, pins))
            return cases.fewest(pins, lambda some: self._imports(cases.pinned(wide, feed, some)))

        return [(n, axis) for n, axis in self._source.remembered(("pins", asker), find_out)]

    def _imports(self, case: Case) -> bool:
        with suppress(CompileError):
            self._source.check(case)
            return True
        return False

    def _load(self, case: Case) -> _Loaded:
        loaded = next((each for each in self._loaded if each.case == case), None)
        loaded = loaded or _Loaded(self._source, case, *self._start(case), self._seed)
        self._put_first(loaded)
        return loaded

    def _start(self, case: Case) -> tuple[tensmith.Program, tensmith.Model]:
        refusal = None
        if self.device != "cpu":
            try:
                program = self._source.program(case, "cuda")
                return program, tensmith.load(program, self.device)
            except (CompileError, LoadError) as error:
                refusal = str(error)
        program = self._source.program(case, "cpu")
        if refusal:
            warnings.warn(f"Falling back to CPUExecutionProvider: {refusal}", stacklevel=1)
        return program, tensmith.load(program, threads=self._threads)

    def _put_first(self, loaded: _Loaded) -> None:
        others = [each for each in self._loaded if each is not loaded]
        room = min(max(_MOST_BYTES // loaded.bytes, 2), _MOST_LOADED)
        self._loaded = (loaded, *others)[:room]


class _Loaded:
    def __init__(
        self,
        source: Source,
        case: Case,
        program: tensmith.Program,
        model: tensmith.Model,
        seed: int | None,
    ) -> None:
        self.case, self.bytes = case, sum(blob.size for blob in program.blobs.values())
        [self._main], self._is_on_cuda = (
            model.functions.values(),
            program.manifest.families[0].name == "cuda",
        )
        if seed is not None and program.manifest.state:
            _start_from(model, seed)
        self._names = tuple(slot.name for slot in case)
        self._constants = {n: slot for n, slot in enumerate(case) if slot.value is not None}
        self._maps = {
            n for n, name in enumerate(self._names) if source.interface.ports[name].is_map
        }
        outputs = source.interface.outputs
        is_plain = not any(port.is_sequence or port.is_optional for port in outputs)
        self._containers = None if is_plain else outputs

    def takes(self, feed: Feed) -> bool:
        """The model itself checks the shapes of its inputs."""
        if feed.names != self._names:
            return False
        for n, slot in self._constants.items():
            if (feed.arrays[n].shape, np.asarray(feed.arrays[n]).tobytes()) != (
                slot.dims,
                slot.value,
            ):
                return False
        return True

    def run(self, feed: Feed, keeps: bool) -> list[Any]:
        arrays = feed.arrays
        if self._maps:
            arrays = [x.item() if n in self._maps else x for n, x in enumerate(arrays)]
        if self._constants:
            arrays = [x for n, x in enumerate(arrays) if n not in self._constants]
        if self._is_on_cuda:
            results = self._main.call_placed(arrays, keeps and not self._containers)
        else:
            results = self._main(*arrays)
        outputs = list(results) if isinstance(results, tuple) else [results]
        return unpack(self._containers, outputs) if self._containers else outputs


def _start_from(model: tensmith.Model, seed: int) -> None:
    """Sets the counter of its random numbers, far from where another seed would."""
    from tempfile import TemporaryDirectory

    from tensmith.formats.safetensors_file import encode

    counter = np.random.default_rng(seed % 2**64).integers(2**62, size=())
    with TemporaryDirectory() as folder:
        Path(folder, "state").write_bytes(encode({RANDOM_NAME: counter}, {}))
        model.load_state(Path(folder, "state"))

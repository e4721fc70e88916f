"""A source model, compiled, and held against its reference one case at a time."""

from contextlib import suppress
from functools import cached_property

import tensmith
from tensmith.cli.common.cases import Case
from tensmith.cli.common.display import describe_arrays
from tensmith.cli.common.options import Request
from tensmith.compiler import pipeline
from tensmith.runtime.devices import families_for
from tensmith.runtime.tabular import arrays_of
from tensmith.tools.verification.comparison import TOLERANCE, Difference, compare
from tensmith.tools.verification.source import Array, Quantizing, Source


class Trial:
    def __init__(self, source: Source, request: Request, tolerance: float | None) -> None:
        self._source, self._request, self._tolerance = source, request, tolerance
        self.program = self._compile(source)

    def differences(self, case: Case, notes: list[str]) -> list[Difference]:
        """For each output. If near-ties had to be rounded alike, that is added to `notes`."""
        outputs = self._run(self.program, case)
        differences = self._compare(outputs, case)
        if _all_match(differences) or (settled := self._with_ties_settled(case)) is None:
            return differences
        differences = self._compare(outputs, settled)
        if _all_match(differences):
            inputs = describe_arrays(case.inputs)
            notes.append(f"({inputs}) matches once the quantisers round near-ties the same way")
        return differences

    def _with_ties_settled(self, case: Case) -> Case | None:
        if isinstance(self._source, Quantizing) and self._source.codes():
            with suppress(tensmith.Error):  # The plain comparison then stands.
                codes = self._run(self._codes_program, case)
                slack = TOLERANCE if self._tolerance is None else self._tolerance
                return Case.of(self._source.rounding_towards(codes, slack), case.inputs)
        return None

    @cached_property
    def _codes_program(self) -> tensmith.Program:
        assert isinstance(self._source, Quantizing)
        return self._compile(self._source.cut(self._source.codes()))

    def _compile(self, source: Source) -> tensmith.Program:
        targets = families_for(self._request.device)
        return pipeline.compile_module(source.imported(), targets=targets)

    def _run(self, program: tensmith.Program, case: Case) -> list[Array]:
        """Each case gets a model of its own, whose state is as new."""
        with tensmith.load(program, self._request.device, self._request.threads) as model:
            return arrays_of(model.outputs, model(*case.inputs.values()))

    def _compare(self, outputs: list[Array], case: Case) -> list[Difference]:
        pairs = zip(outputs, case.expected, strict=True)
        return [compare(actual, expected, self._tolerance) for actual, expected in pairs]


def _all_match(differences: list[Difference]) -> bool:
    return not any(each.fault for each in differences)

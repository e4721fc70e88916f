"""Compare a compiled model with its own framework."""

import json
import math
import sys
from contextlib import suppress
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import click

import tensmith
from tensmith.cli.common.cases import Case, Refused, cases
from tensmith.cli.common.display import describe_arrays, printable, table
from tensmith.cli.common.options import NonNegative, Request, json_option, takes_request
from tensmith.cli.common.trial import Trial
from tensmith.cli.common.values import gather_named
from tensmith.compiler.frontends.pinning import with_values
from tensmith.tools.verification import open_source
from tensmith.tools.verification.blame import first_wrong_layer
from tensmith.tools.verification.comparison import Difference
from tensmith.tools.verification.source import Replaceable, Source


@click.command("verify")
@takes_request
@click.option(
    "--tolerance",
    type=NonNegative(),
    help="The most relative error in a float.  [default: 0.001; more for 16 bits or fewer]",
)
@json_option
def command(request: Request, tolerance: float | None, as_json: bool) -> None:
    """Compile MODEL, a source model, and compare its outputs with its own framework's.

    It tries several shapes, with a batch above 1 among them. Inputs that are not given are made
    up. On a mismatch it names the first layer that differs, and the exit status is 1.
    """
    if request.is_compiled:
        raise click.UsageError(f"{request.model} is compiled; verify the source that it came from")
    shapes = with_values(request.shapes, gather_named(request.values))
    source = open_source(request.model, shapes or None, request.function)
    report = _Verifier(request, tolerance, prints=not as_json).verify(source)
    click.echo(json.dumps(report, indent=2) if as_json else _verdict(report))
    sys.exit(0 if report["passed"] else 1)


@dataclass(frozen=True)
class _Verifier:
    request: Request
    tolerance: float | None
    prints: bool

    def verify(self, source: Source) -> dict[str, Any]:
        try:
            return self._report(source)
        except Refused as error:
            reason = str(error).partition("\n")[0]
            if isinstance(source, Replaceable) and (other := source.instead(reason)):
                with suppress(Refused):
                    return self.verify(other)
            raise

    def _report(self, source: Source) -> dict[str, Any]:
        notes: list[str] = []
        trial = Trial(source, self.request, self.tolerance)
        [signature] = trial.program.manifest.functions
        self.request.choose_function([signature.name])
        names = [spec.name for spec in signature.outputs]
        self._say(f"reference: {printable(source.reference)}")
        results, wrong = [], None
        for case in cases(source, signature.inputs, self.request.given_inputs(signature), notes):
            self._say(printable(describe_arrays(case.inputs)) or "no inputs")
            try:
                differences = trial.differences(case, notes)
                wrong = wrong or (case if any(each.fault for each in differences) else None)
            except (tensmith.InputError, tensmith.RunError) as error:
                differences = [Difference(math.inf, math.inf, f"is missing: {error}")] * len(names)
            results.append(_result(case, dict(zip(names, differences, strict=True))))
            self._say(indent(_table(names, differences), "  "))
        return {
            "passed": all(result["passed"] for result in results),
            "reference": source.reference,
            "device": self.request.device,
            "cases": results,
            "first_wrong_layer": wrong and self._blame(source, wrong, notes),
            "notes": notes,
        }

    def _say(self, text: str) -> None:
        if self.prints:
            click.echo(text)

    def _blame(self, source: Source, case: Case, notes: list[str]) -> dict[str, str] | None:
        def faults_of(cut: Source) -> list[str]:
            trial = Trial(cut, self.request, self.tolerance)
            return [each.fault for each in trial.differences(Case.of(cut, case.inputs), [])]

        self._say("looking for the first layer that differs")
        try:
            if found := first_wrong_layer(source, faults_of):
                return {"layer": found[0].name, "op": found[0].op, "fault": found[1]}
            notes.append("no layer differs when the model is cut after it")
        except tensmith.Error as error:
            notes.append(f"the layers could not be compared: {error}")
        return None


def _result(case: Case, outputs: dict[str, Difference]) -> dict[str, Any]:
    def plain(error: float) -> float | None:
        return error if math.isfinite(error) else None  # JSON has no infinity.

    return {
        "passed": not any(each.fault for each in outputs.values()),
        "inputs": {name: array.shape for name, array in case.inputs.items()},
        "outputs": {
            name: {"absolute": plain(absolute), "relative": plain(relative), "fault": fault or None}
            for name, (absolute, relative, fault) in outputs.items()
        },
    }


def _table(names: list[str], differences: list[Difference]) -> str:
    rows = [
        [name, f"absolute {each.absolute:.1e}", f"relative {each.relative:.1e}", each.fault or "ok"]
        for name, each in zip(names, differences, strict=True)
    ]
    return table(rows, 0)


def _verdict(report: dict[str, Any]) -> str:
    results = report["cases"]
    lines = [f"note: {note}" for note in report["notes"]]
    if culprit := report["first_wrong_layer"]:
        text = "the first layer that differs is {layer!r} ({op}): its result {fault}"
        lines.append(text.format(**culprit))
    count = f"{sum(result['passed'] for result in results)} of {len(results)} cases match"
    lines.append(f"{'passed' if report['passed'] else 'FAILED'}: {count}")
    return "\n".join(map(printable, lines))

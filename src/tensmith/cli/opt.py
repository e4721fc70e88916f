"""Run passes over MLIR text."""

import dataclasses
import importlib
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import click

from tensmith.cli.common import expectations
from tensmith.cli.common.outputs import check_folders, check_outputs
from tensmith.compiler import mlir
from tensmith.compiler.analysis import flow
from tensmith.compiler.ir import Diagnostic, Location, Operation, Pass
from tensmith.compiler.ir.pass_options import make_pass, parse_pipeline, spell_option
from tensmith.compiler.ir.passes import PassReport, run_passes
from tensmith.errors import CompileError
from tensmith.formats.atomic import atomic_write

_Function = TypeVar("_Function", bound=Callable[..., None])

_RULE = f"==={'-' * 73}==="


class _OptCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """LLVM's tools take a long flag after one dash too."""
        long = [len(arg) > 2 and arg[0] == "-" and arg[1] != "-" for arg in args]
        spelled = [f"-{arg}" if is_long else arg for arg, is_long in zip(args, long, strict=True)]
        return super().parse_args(ctx, spelled)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _load_passes()
        rows = []
        for name, kind in sorted(Pass.registry.items()):
            options = ", ".join(map(spell_option, dataclasses.fields(kind)))
            rows.append((f"--{name}", options))
        with formatter.section("Passes, and their options"):
            formatter.write_dl(rows)


def _flag(name: str, parameter: str, help: str) -> Callable[[_Function], _Function]:
    return click.option(name, parameter, is_flag=True, help=help)


@click.command("opt", cls=_OptCommand, context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar='[FILE] [--PASS[="OPTIONS"]]...')
@click.option("-o", "--o", "output", default="-", metavar="FILE", help="Write to FILE.")
@_flag("--split-input-file", "split", "Treat each piece between '// -----' marks by itself.")
@_flag("--allow-unregistered-dialect", "unregistered", "Accept unknown ops in generic form.")
@_flag(
    "--verify-diagnostics", "expects", "Succeed if the errors are those in expected-error comments."
)
@_flag("--mlir-print-op-generic", "generic", "Print every op in generic form.")
@_flag("--mlir-print-debuginfo", "locations", "Print each op's location.")
@_flag("--mlir-print-local-scope", "inline_maps", "Print affine maps in place, without aliases.")
@click.option(
    "--mlir-elide-elementsattrs-if-larger",
    "elide_above",
    type=click.IntRange(min=0),
    metavar="N",
    help="Leave out the data of constants with more than N elements.",
)
@_flag("--mlir-print-ir-after-all", "dumps", "Print the IR to stderr after each pass.")
@_flag("--mlir-pass-statistics", "statistics", "Print what each pass counted to stderr.")
@_flag("--mlir-timing", "timing", "Print the time that each step took to stderr.")
def command(words: Sequence[str], output: str, split: bool, **flags: Any) -> None:
    """Read FILE or standard input, run the passes in the order given, and print the result.

    Passes may also be given as --pass-pipeline="builtin.module(PASS{OPTIONS},...)".
    """
    paths = [word for word in words if not word.startswith("--")]
    if len(paths) > 1:
        raise click.UsageError(f"expected one file, but got {', '.join(paths)}")
    passes = _passes([word[2:] for word in words if word.startswith("--")])
    from_stdin = paths in ([], ["-"])
    filename = "<stdin>" if from_stdin else paths[0]
    if output != "-":
        check_outputs([Path(output)], [Path("/dev/stdin" if from_stdin else filename)])
        check_folders([Path(output)])
    text = (
        mlir.decode(sys.stdin.buffer.read(), filename) if from_stdin else mlir.read_text(filename)
    )

    job = _Job(filename, passes, **flags)
    cases = mlir.split_cases(text) if split else [(1, text)]
    printed = f"{mlir.SPLIT_MARKER}\n".join([job.process(case, line) for line, case in cases])
    if job.timing:
        job.report_times()
    if output == "-":
        click.echo(printed, nl=False)
    elif not job.failed:
        with atomic_write(output) as file:
            file.write(printed.encode())
    if job.failed:
        raise click.exceptions.Exit(1)


def _load_passes() -> None:
    importlib.import_module("tensmith.compiler.pipeline")


def _passes(flags: Sequence[str]) -> list[Pass]:
    passes = []
    for flag in flags:
        _load_passes()
        name, _, options = flag.partition("=")
        try:
            passes += (
                parse_pipeline(options) if name == "pass-pipeline" else [make_pass(name, options)]
            )
        except CompileError as error:
            raise click.UsageError(str(error)) from None
    return passes


@dataclass
class _Job:
    filename: str
    passes: list[Pass]
    unregistered: bool
    expects: bool
    generic: bool
    locations: bool
    inline_maps: bool
    elide_above: int | None
    dumps: bool
    statistics: bool
    timing: bool
    failed: bool = False
    seconds: dict[str, float] = field(default_factory=dict)

    def process(self, text: str, first_line: int) -> str:
        """The output for one case, which is empty if the case has an error."""
        printed, raised = "", None
        try:
            printed = self._transform(text, first_line)
        except CompileError as error:
            raised = error if isinstance(error, Diagnostic) else Diagnostic(str(error))
        errors = [raised] if raised else []
        if self.expects:
            errors = [
                *expectations.compare(text, Location(None, self.filename, first_line), raised)
            ]
        for diagnostic in errors:
            diagnostic.quote(text, self.filename, first_line)
            click.echo(diagnostic.describe("error: "), err=True)
            self.failed = True
        return printed

    def _transform(self, text: str, first_line: int) -> str:
        start = time.perf_counter()
        module = mlir.parse(
            text,
            self.filename,
            first_line=first_line,
            allow_unregistered=self.unregistered,
            allow_elided=True,
        )
        self._charge("Parser", time.perf_counter() - start)
        reports: list[PassReport] = []
        for step in self.passes:
            _run(module, step, reports)
            self._charge(step.name, reports[-1].seconds)
            if self.dumps:
                title = f"// -----// IR Dump After {type(step).__name__} ({step.name}) //----- //"
                click.echo(f"{title}\n{self._print(module)}", err=True)
        if self.statistics:
            _report_statistics(reports)
        start = time.perf_counter()
        printed = self._print(module)
        self._charge("Output", time.perf_counter() - start)
        return printed

    def _print(self, module: Operation) -> str:
        return mlir.to_text(
            module, self.generic, self.locations, self.elide_above, self.inline_maps
        )

    def _charge(self, step: str, seconds: float) -> None:
        self.seconds[step] = self.seconds.get(step, 0) + seconds

    def report_times(self) -> None:
        total = sum(self.seconds.values())
        lines = [
            f"  Total Execution Time: {total:.4f} seconds",
            "",
            "  ----Wall Time----  ----Name----",
        ]
        for step, seconds in (*self.seconds.items(), ("Total", total)):
            lines.append(f"  {seconds:8.4f} ({seconds / (total or 1):6.1%})  {step}")
        _report("Execution time report", lines)


def _run(module: Operation, step: Pass, reports: list[PassReport]) -> None:
    ops = [op for function in flow.host_functions(module) for op in flow.host_ops(function)]
    for earlier in step.needs:
        for op in filter(make_pass(earlier).replaces, ops):
            raise op.error(f"is not ready for --{step.name}; run --{earlier} first")
    run_passes(module, [step], [lambda _, report: reports.append(report)])
    try:
        mlir.verify(module)
    except Diagnostic as error:
        raise Diagnostic(f"after {step.name}: {error.message}", error.location) from None


def _report_statistics(reports: Sequence[PassReport]) -> None:
    lines = []
    for report in reports:
        lines.append(type(report.step).__name__)
        lines += [f"  (S) {count} {name}" for name, count in sorted(report.statistics.items())]
    _report("Pass statistics report", lines)


def _report(title: str, lines: Sequence[str]) -> None:
    heading = f"... {title} ...".center(len(_RULE)).rstrip()
    click.echo("\n".join([_RULE, heading, _RULE, *lines, ""]), err=True)

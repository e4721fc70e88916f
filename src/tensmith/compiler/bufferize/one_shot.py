"""The pass: decide for every function, then copy, and only then rewrite."""

from collections import Counter
from dataclasses import dataclass

from tensmith.compiler.bufferize import annotate, copies
from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.context import Context
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.options import Options
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import Operation, Pass, Statistics, TensorType
from tensmith.compiler.ir.text.printer import Printer

ALLOCATIONS = "num-buffer-alloc"
IN_PLACE = "num-tensor-in-place"
OUT_OF_PLACE = "num-tensor-out-of-place"


@dataclass(frozen=True)
class OneShotBufferize(Options, Pass, name="one-shot-bufferize"):
    """Turns tensors into buffers, with as few allocations and copies as is safe."""

    def replaces(self, op: Operation) -> bool:
        return any(isinstance(value.type, TensorType) for value in op.operands)

    def run(self, module: Operation) -> Statistics:
        statistics = Counter(dict.fromkeys((ALLOCATIONS, IN_PLACE, OUT_OF_PLACE), 0))
        for each in module.find(ModuleOp):
            self._bufferize(Context(each, self), statistics)
        return statistics

    def _bufferize(self, context: Context, statistics: Statistics) -> None:
        analysed = [scope for scope in context.scopes if not context.skips_analysis(scope)]
        analyses = {scope: Analysis(Facts(scope, context)) for scope in analysed}
        for analysis in analyses.values():
            statistics[IN_PLACE] += len(analysis.in_place)
            statistics[OUT_OF_PLACE] += len(analysis.hazards)
        if self.test_analysis_only:
            self._annotate(context.module, list(analyses.values()))
            return
        for scope in context.scopes:
            if scope in analyses:
                copies.insert_needed_copies(analyses[scope])
            else:
                copies.copy_before_each_write(Facts(scope, context))
        for scope in context.scopes:
            rewriter = Rewriter(Facts(scope, context))
            rewriter.run()
            statistics[ALLOCATIONS] += len(rewriter.allocations)

    def _annotate(self, module: Operation, analyses: list[Analysis]) -> None:
        counts: Counter[str] = Counter()
        printer = Printer(generic=False, locations=False, elide_above=0)
        if self.dump_alias_sets:
            printer.operation(module)  # which names the values
        for analysis in analyses:
            annotate.annotate_decisions(analysis)
            if self.print_conflicts:
                annotate.annotate_conflicts(analysis, counts)
            if self.dump_alias_sets:
                annotate.annotate_alias_sets(analysis, printer.value)

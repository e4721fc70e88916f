"""Compiles a model in the precisions that its samples allow."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from tensmith.compiler import pipeline
from tensmith.compiler.dialects import func
from tensmith.compiler.families import families_for
from tensmith.compiler.families.cpu import Cpu
from tensmith.compiler.families.cpu.costs import Costs
from tensmith.compiler.frontends.pinning import with_values
from tensmith.compiler.frontends.source_files import files_of
from tensmith.compiler.ir import Operation
from tensmith.compiler.ir.passes import Observer
from tensmith.compiler.precision.compression import store_fitted
from tensmith.compiler.precision.int8 import prefers_bf16
from tensmith.compiler.precision.layers import (
    Layer,
    add_switches,
    find_layers,
    products_with_gains,
    return_their_inputs,
)
from tensmith.compiler.progress import Progress, announce, shown
from tensmith.compiler.state.importing import import_with_state
from tensmith.compiler.state.options import NO_STATE, StateOptions
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.cpu_names import this_cpu
from tensmith.errors import CompileError
from tensmith.formats.manifest import Calibration, Manifest
from tensmith.formats.program import Program
from tensmith.runtime.model import load
from tensmith.tools.calibration.fitting import fit_weights
from tensmith.tools.calibration.gains import fit_gains
from tensmith.tools.calibration.samples import (
    Named,
    Sample,
    errors_of,
    only_function,
    take_sample,
    with_margin,
)
from tensmith.tools.calibration.search import Menu, Option, Plan, most_harmful, search
from tensmith.tools.calibration.sensitivity import estimate_harms

_ALLOWED = {"f32": ("bf16", "int8"), "bf16": ("bf16",), "int8": ("bf16", "int8")}
"""By `precision=`, whose default sets no limit."""


@dataclass(frozen=True)
class Budget:
    """What the user asks for. Making one refuses what cannot be served."""

    max_error: float | None
    samples: Iterable[Named] | None
    targets: str | Sequence[str] = "cpu"
    precision: str = "f32"
    weights: str | None = None

    def __post_init__(self) -> None:
        error: object = self.max_error
        is_number = isinstance(error, Real) and not isinstance(error, bool)
        if self.max_error is not None and not (is_number and 0 < self.max_error < math.inf):
            raise CompileError(f"max_error must be a positive number, but is {error!r}")
        if self.samples is None:
            raise CompileError("max_error needs calibration: sample inputs to measure the error on")
        if error is None and self.weights == "int4":
            pipeline.passes(self.targets, self.precision, self.weights)
            return
        if error is None and self.precision != "int8":
            raise CompileError(
                "calibration has no effect without max_error, precision int8 or weights int4"
            )
        if self.weights:
            raise CompileError("calibration chooses how weights are stored, so leave out weights")
        self.cpu()
        if self.precision not in _ALLOWED:
            raise CompileError(f"max_error chooses among f32, bf16 and int8, not {self.precision}")

    def cpu(self) -> Cpu:
        for family in families_for(self.targets, self.precision):
            if isinstance(family, Cpu):
                return family
        raise CompileError("calibration chooses precisions for a CPU, but no target is one")


@shown()
def compile_within(
    budget: Budget,
    source: object,
    example_inputs: object = None,
    *,
    shapes: Mapping[str, object] | None = None,
    values: Mapping[str, object] | None = None,
    state: StateOptions = NO_STATE,
    observers: Sequence[Observer] = (),
    progress: Progress = announce,
) -> Program:
    """`observers` see only the compilation of the program that is returned."""
    module = import_with_state(source, example_inputs, with_values(shapes, values), state)
    pipeline.simplify(module, observers)
    _check_entry_points(module)
    if budget.weights:
        store_fitted(module, fit_weights(module.clone(), budget.samples or (), progress=progress))
        progress("compile for the targets", 0, 1)
        program = pipeline.lower(
            module, budget.targets, budget.precision, budget.weights, observers
        )
    else:
        program = _in_chosen_precisions(module, budget, observers, progress)
    return Program(program.manifest, program.blobs, files_of(source))


def _in_chosen_precisions(
    module: Operation, budget: Budget, observers: Sequence[Observer], progress: Progress
) -> Program:
    trials = _Trials(module, budget, progress)
    if "int8" in _ALLOWED[budget.precision]:
        trials.fit_gains()
    if budget.max_error is None:
        trials.measure(plan := trials.mostly_int8())
    else:
        plan = search(trials.menu(), budget.max_error, trials.measure)
    program, errors = trials.best
    if observers or len(families_for(budget.targets)) > 1 or trials.targets != budget.cpu().targets:
        progress("compile for the targets", 0, 1)
        program = trials.compile(plan, budget.targets, observers)
    names = [spec.name for spec in program.manifest.functions[0].outputs]
    chosen = zip(trials.layers, plan, strict=True)
    record = Calibration(
        budget.max_error and float(budget.max_error),
        len(trials.samples),
        dict(zip(names, errors.max(0).tolist(), strict=True)),
        with_margin(errors),
        tuple((str(c.op.location), precision) for each, precision in chosen for c in each.products),
    )
    return Program(replace(program.manifest, calibration=record), program.blobs)


class _Trials:
    """Compiles copies of a simplified module, and runs them on the samples."""

    def __init__(self, module: Operation, budget: Budget, progress: Progress) -> None:
        self._module, self._budget, self._progress, self._count = module, budget, progress, 0
        variants = budget.cpu().variants()
        running = next(filter(_runs_here, variants), None)
        # Every CPU rounds operands alike, so this one can stand in for those whose code it lacks.
        self.targets = budget.cpu().targets if running else ("cpu",)
        # Only bf16 instructions round the weights of attention's softmax.
        self._measures_attention = running is not None and (
            running.multiplies_bf16 or not variants[0].multiplies_bf16
        )
        progress("compile in f32", 0, 1)
        program = pipeline.lower(module.clone(), self.targets)
        _check_measurable(program.manifest)
        self.samples: list[Sample] = []
        with load(program) as model:
            progress("run the samples in f32", 0, 1)
            for name, given in budget.samples or ():
                self.samples.append(take_sample(only_function(model), name, given))
        self.samples.sort(key=lambda sample: sample.size)
        typical = self.samples[len(self.samples) // 2]
        self.layers = find_layers(module)
        self._costs = Costs(module, self.layers, [x.shape for x in typical.inputs], variants[0])
        self.best = program, np.zeros((len(self.samples), len(typical.outputs)))
        """The last program that kept within the error, and each sample's error in each output."""

    def fit_gains(self) -> None:
        """To every other sample, so that the rest show what they do to unseen inputs."""
        if found := products_with_gains(self._module):
            self._progress("fit the gains of int8", 0, 1)
            return_their_inputs(probed := self._module.clone())
            with load(pipeline.lower(probed, self.targets)) as model:
                fit_gains(found, only_function(model), self.samples[::2])

    def menu(self) -> Menu:
        """A layer that changes no output, as in a branch that no sample takes, stays in f32."""
        menu = [{"f32": Option(self._costs.of(layer, "f32"))} for layer in self.layers]
        wanted = {
            precision: [
                n for n, layer in enumerate(self.layers) if self._is_faster(layer, precision)
            ]
            for precision in _ALLOWED[self._budget.precision]
        }
        for n, precision, harm in self._harms(wanted):
            if 0 < harm < math.inf:
                menu[n][precision] = Option(self._costs.of(self.layers[n], precision), harm)
        return menu

    def mostly_int8(self) -> Plan:
        plan = ["bf16" if self._is_faster(layer, "bf16") else "f32" for layer in self.layers]
        wanted = [
            n
            for n, layer in enumerate(self.layers)
            if "int8" in layer.precisions
            and not (plan[n] == "bf16" and prefers_bf16(layer.products))
        ]
        harms = [harm for _, _, harm in self._harms({"int8": wanted})]
        spared = most_harmful(harms, [self._costs.products(self.layers[n]) for n in wanted])
        for place, n in enumerate(wanted):
            if place not in spared:
                plan[n] = "int8"
        return tuple(plan)

    def compile(
        self, plan: Plan, targets: str | Sequence[str], observers: Sequence[Observer] = ()
    ) -> Program:
        """If all layers are narrow, attention is too, unless this machine cannot measure that."""
        module = self._module.clone()
        for layer, precision in zip(find_layers(module), plan, strict=True):
            layer.assign(precision)
        is_narrow = plan and "f32" not in plan and self._measures_attention
        rest = ("int8" if "int8" in plan else "bf16") if is_narrow else "f32"
        families = [  # A GPU's error is not measured, so it stays in f32.
            replace(each, precision=rest) if isinstance(each, Cpu) else each
            for each in families_for(targets)
        ]
        return pipeline.lower_for(module, families, observers)

    def measure(self, plan: Plan) -> float:
        self._count += 1
        title = f"measure choice {self._count}"
        self._progress(title, 0, len(self.samples))
        program, rows = self.compile(plan, self.targets), []
        with load(program) as model:
            for done, sample in enumerate(self.samples):
                self._progress(title, done, len(self.samples))
                rows.append(errors_of(only_function(model), sample))
        errors = np.array(rows)
        if (bound := with_margin(errors)) <= (self._budget.max_error or sys.float_info.max):
            self.best = program, errors
        elif self._budget.max_error is None:
            raise CompileError("int8 has no finite error on the samples; give a max_error instead")
        return bound

    def _is_faster(self, layer: Layer, precision: str) -> bool:
        cost = partial(self._costs.of, layer)
        return precision in layer.precisions and cost(precision) < cost("f32")

    def _harms(self, wanted: Mapping[str, Sequence[int]]) -> list[tuple[int, str, float]]:
        if not any(wanted.values()):
            return []
        self._progress("compile with a switch for each layer", 0, 1)
        add_switches(switched := self._module.clone())
        products = sum(map(self._costs.products, self.layers))
        advance = partial(self._progress, "try each layer")
        with load(pipeline.lower(switched, self.targets)) as model:
            return [*estimate_harms(only_function(model), wanted, self.samples, products, advance)]


def _check_entry_points(module: Operation) -> None:
    entries = [each.sym_name for each in module.find(func.FunctionLike) if each.is_public]
    if len(entries) != 1:
        names = ", ".join(map(repr, entries))
        raise CompileError(f"calibration needs a model with one entry point, but it has {names}")


def _check_measurable(manifest: Manifest) -> None:
    for state in manifest.state:
        cause = "draws random numbers" if state.is_random_counter else f"has state ({state.name!r})"
        raise CompileError(
            f"calibration needs outputs that depend on the inputs alone, but the model {cause}; "
            "use precision by itself"
        )


def _runs_here(target: CpuTarget) -> bool:
    return target.platform == this_cpu().platform and {*target.features} <= {*this_cpu().features}

"""The traces that a module needs: a general one, and others for sizes of 1 or 0.

PyTorch is asked to assume nothing of a size without saying so. Where an assumption fails at a small
size, the module is traced again with that size fixed. The new trace is kept only if it differs.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as symbolic_shapes
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.torch import assumptions, trees
from tensmith.compiler.frontends.torch.assumptions import Assumption, formula
from tensmith.compiler.frontends.torch.examples import LEAST_GENERAL, Examples, Sizes
from tensmith.compiler.frontends.torch.exporting import Trace, export
from tensmith.compiler.frontends.torch.importer import calls
from tensmith.compiler.frontends.torch.likeness import Meaning, op_name
from tensmith.compiler.frontends.torch.relations import Relations, symbol_for
from tensmith.errors import CompileError

_MOST_ATTEMPTS = 8  # to find sizes at which the general trace succeeds
_MOST_TRACES = 24  # Any further small sizes are refused by the guards.
_JOINS = ("cat", "concat", "concatenate")


class Case(NamedTuple):
    """Calls whose sizes are as in `pins` must meet the `guards`, and then run the `trace`."""

    pins: Sizes
    guards: list[str]
    trace: Trace


def of_program(program: ExportedProgram) -> list[Case]:
    """Its Python code is gone, so there can be no second trace."""
    trace = Trace(program, assumptions.guarded(program))
    later = assumptions.as_guards(trace.assumed_in_lowering(), program)
    return [Case({}, [*program._guards_code, *later], trace)]


def of_module(
    module: torch.nn.Module, example_inputs: object, shapes: tb.ShapeOverrides | None
) -> list[Case]:
    """The first whose pins a call meets applies to it. The last has none."""
    examples = Examples(module, example_inputs, shapes)
    with symbolic_shapes.patch(backed_size_oblivious=True):
        try:
            general = _general(module, examples)
        except CompileError as error:
            if not examples.given or not _may_come_of_sizes(error):
                raise
        else:
            if all(size.node.hint != 1 for size in _squeezable(general.trace.exported)):
                return _with_exceptions(module, general)
    # That way PyTorch neither squeezes nor broadcasts a computed size that is 1 in the example.
    return _with_exceptions(module, _general(module, examples))


def _with_exceptions(module: torch.nn.Module, general: _Sized) -> list[Case]:
    examples = general.examples
    cases, kept = [general.case(general)], [general]
    pending, tried = deque(general.relations.exceptions()), list[Sizes]()
    while pending and len(tried) < _MOST_TRACES:
        sizes = pending.popleft()
        pins = {name: size for name, size in sizes.items() if size < LEAST_GENERAL}
        if pins in tried:
            continue
        tried.append(pins)
        with suppress(CompileError):  # Then the guards of a more general case refuse the call.
            special = _Sized(export(module, examples, sizes, pins), examples, sizes, pins)
            if not (twin := next(filter(special.is_spelled_like, kept), None)):
                special = special.lowered()
                twin = next(filter(special.is_like, kept), special)
            if twin is special and not special.fits_signature_of(general):
                continue
            cases.append(special.case(twin))
            kept += [special] * (twin is special)
            pending += special.relations.exceptions()
    return sorted(cases, key=lambda case: -len(case.pins))


def _general(module: torch.nn.Module, examples: Examples) -> _Sized:
    """Prefers a trace whose sizes compare with each other as the example's do."""
    errors, found, tried = [], [], list[Sizes]()
    for sizes in examples.general_sizes():
        if sizes in tried or min(sizes.values(), default=LEAST_GENERAL) < LEAST_GENERAL:
            continue
        tried.append(sizes)
        try:
            general = _Sized(export(module, examples, sizes, {}), examples, sizes, {}).lowered()
            general.relations.refuse_pinning(general.symbols.values())
        except CompileError as error:
            errors.append(error)
            if not _may_come_of_sizes(error):
                break
        else:
            if general.relations.compares_as(examples.given):
                return general
            found.append(general)
        if len(tried) == _MOST_ATTEMPTS:
            break
    if not found:
        raise errors[0]
    return found[0]


def _may_come_of_sizes(error: CompileError) -> bool:
    """Sizes that do not fit have no type of error to themselves, so this only rules others out."""
    fails = isinstance(error.__cause__, RuntimeError | ValueError | IndexError | AssertionError)
    return fails and not isinstance(error.__cause__, GuardOnDataDependentSymNode)


@dataclass(frozen=True)
class _Sized:
    """A trace at certain sizes, seen in terms of the names that `shapes=` gives them."""

    trace: Trace
    examples: Examples
    sizes: Sizes
    pins: Sizes
    assumed_later: Sequence[Assumption] = ()

    def lowered(self) -> _Sized:
        return replace(self, assumed_later=self.trace.assumed_in_lowering())

    def case(self, code: _Sized) -> Case:
        assumed = [*self.trace.assumed, *self.assumed_later]
        guards = assumptions.as_guards(assumed, self.trace.exported)
        return Case(self.pins, guards, code.trace)

    @cached_property
    def symbols(self) -> dict[Any, sympy.Symbol]:
        return {
            size: symbol_for(str(self.examples.dims[trees.name_of(path)][axis]))
            for path, axis, size in assumptions.input_sizes(self.trace.exported)
            if size.is_Symbol
        }

    @cached_property
    def relations(self) -> Relations:
        kept = (size for size in _squeezable(self.trace.exported) if size.node.hint != 1)
        squeezed = (Assumption(sympy.Ne(formula(size), 1)) for size in kept)
        assumed = [*self.trace.assumed, *self.assumed_later, *squeezed]
        named = assumptions.renamed(assumed, self.symbols)
        return Relations(named, self.sizes, self.pins, self._appended_to())

    def _appended_to(self) -> set[str]:
        joins = (
            node for node in calls(self.trace.exported.graph_module) if op_name(node) in _JOINS
        )
        starts = (node.args[0][0].meta["val"] for node in joins if _grows(node))
        found = (self.symbols.get(formula(size)) for x in starts for size in x.shape[1:])
        return {symbol.name for symbol in found if symbol is not None}

    def is_spelled_like(self, other: _Sized) -> bool:
        """Tells the same as `is_like` in most cases, and saves lowering this trace."""
        return not other.assumed_later and self._is_like(other, lambda trace: trace.exported)

    def is_like(self, other: _Sized) -> bool:
        """Whether the other trace, at this one's pins, computes the same."""
        return self._is_like(other, lambda trace: trace.lowered)

    def _is_like(self, other: _Sized, form: Callable[[Trace], ExportedProgram]) -> bool:
        if not other.pins.items() <= self.pins.items():
            return False
        ours, theirs = (Meaning(form(each.trace), self._view_of(each)) for each in (self, other))
        return (ours.of(), ours.effects()) == (theirs.of(), theirs.effects())

    def _view_of(self, other: _Sized) -> dict[Any, Any]:
        """Each of the other trace's symbols, as this trace has the size that it stands for."""
        inputs, found = dict(trees.traced_inputs(self.trace.exported)), {}
        for path, axis, size in assumptions.input_sizes(other.trace.exported):
            if size.is_Symbol:
                own = sympy.sympify(formula(inputs[path].shape[axis]))
                found[size] = own.xreplace(self.symbols)
        return found

    def fits_signature_of(self, general: _Sized) -> bool:
        """An entry point has one list of outputs, though they may lose axes."""
        if self.trace.exported.call_spec.out_spec != general.trace.exported.call_spec.out_spec:
            return False
        return all(
            a.dtype == b.dtype and a.ndim <= b.ndim
            if torch.is_tensor(a) and torch.is_tensor(b)
            else not torch.is_tensor(a) and not torch.is_tensor(b) and (a is None) == (b is None)
            for a, b in zip(_results(self.trace), _results(general.trace), strict=True)
        )


def _grows(join: torch.fx.Node) -> bool:
    return any(getattr(formula(size), "is_Add", False) for size in join.meta["val"].shape)


def _squeezable(program: ExportedProgram) -> Iterator[Any]:
    """The dynamic sizes whose axes `squeeze` would drop."""
    for node in calls(program.graph_module):
        if op_name(node).rstrip("_") == "squeeze" and (
            shape := node.all_input_nodes[0].meta["val"].shape
        ):
            axes: Any = node.args[1] if len(node.args) > 1 else range(len(shape))
            listed = (shape[axis] for axis in ([axes] if isinstance(axes, int) else axes))
            yield from (size for size in listed if isinstance(size, torch.SymInt))


def _results(trace: Trace) -> list[Any]:
    results: Any = trace.exported.graph.output_node().args[0]
    returned = results[len(results) - trace.exported.call_spec.out_spec.num_leaves :]
    return [y.meta["val"] if isinstance(y, torch.fx.Node) else y for y in returned]

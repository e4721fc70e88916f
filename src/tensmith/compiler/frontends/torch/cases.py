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
from itertools import chain, combinations, product
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as symbolic_shapes

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.torch import assumptions, trees
from tensmith.compiler.frontends.torch.assumptions import Assumption, formula
from tensmith.compiler.frontends.torch.examples import LEAST_GENERAL, Examples, Sizes
from tensmith.compiler.frontends.torch.exporting import Trace, export
from tensmith.compiler.frontends.torch.importer import calls
from tensmith.compiler.frontends.torch.likeness import Meaning, op_name
from tensmith.errors import CompileError

_MOST_ATTEMPTS = 8  # to find sizes at which the general trace succeeds
_MOST_TRACES = 24  # Any further small sizes are refused by the guards.
_SEARCHED = 1024  # sizes above the traced one, for another that the trace admits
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
    pending, tried = deque(general.exceptions()), list[Sizes]()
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
            pending += special.exceptions()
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
            general.refuse_pinning()
        except CompileError as error:
            errors.append(error)
            if not _may_come_of_sizes(error):
                break
        else:
            if general.compares_as(examples.given):
                return general
            found.append(general)
        if len(tried) == _MOST_ATTEMPTS:
            break
    if not found:
        raise errors[0]
    return found[0]


def _may_come_of_sizes(error: CompileError) -> bool:
    return any(word in str(error) for word in ("size", "broadcast", "shape '", "Assertion"))


def _symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, integer=True, nonnegative=True)


def _holds(relation: Any, sizes: Sizes) -> bool:
    values = {_symbol(name): sympy.Integer(size) for name, size in sizes.items()}
    try:
        return bool(relation.xreplace(values) == sympy.true)
    except (ZeroDivisionError, AssertionError, ValueError):
        return False


def _names(relation: Any) -> list[str]:
    return sorted(symbol.name for symbol in relation.free_symbols)


def _ties_two(relation: Any) -> bool:
    return relation.func is sympy.Eq and all(side.is_Symbol for side in relation.args)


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
    def _symbols(self) -> dict[Any, sympy.Symbol]:
        return {
            size: _symbol(str(self.examples.dims[trees.name_of(path)][axis]))
            for path, axis, size in assumptions.input_sizes(self.trace.exported)
            if size.is_Symbol
        }

    @cached_property
    def _assumed(self) -> list[Assumption]:
        kept = (size for size in _squeezable(self.trace.exported) if size.node.hint != 1)
        squeezed = (Assumption(sympy.Ne(formula(size), 1)) for size in kept)
        assumed = [*self.trace.assumed, *self.assumed_later, *squeezed]
        return assumptions.renamed(assumed, self._symbols)

    def refuse_pinning(self) -> None:
        for name, size in self.sizes.items():
            own = [each.relation for each in self._assumed if _names(each.relation) == [name]]
            nearby = chain(range(size + 1, size + _SEARCHED), range(size), [2 * size])
            admitted = (n for n in nearby if all(_holds(relation, {name: n}) for relation in own))
            if _symbol(name) not in self._symbols.values() or next(admitted, None) is None:
                raise CompileError(
                    f"shapes lets the size {name!r} vary, but the model's code fixes it at {size}, "
                    "as len(x), int(n), a Python loop or a weight of that size do; "
                    "write x.shape[0] for len(x), or give shapes a number"
                )

    def compares_as(self, sizes: Sizes) -> bool:
        relations = (each.relation for each in self._assumed if not _ties_two(each.relation))
        return all(_holds(relation, sizes) for relation in relations if _compares(relation))

    def exceptions(self) -> Iterator[Sizes]:
        """Sizes at which an assumption fails, and another trace may not."""
        for relation, is_check in self._assumed:
            if _ties_two(relation) and not self.pins:  # Either may be broadcast.
                yield from ({**self.sizes, name: 1} for name in _names(relation))
            elif not is_check:
                yield from self._failures(relation)

    def _failures(self, relation: Any) -> Iterator[Sizes]:
        """With as few small sizes as make it fail.

        A cache may start empty. Any other size is tried at 0 only if that alone makes it fail.
        """
        tied = (tie for tie in self._ties if tie.free_symbols & relation.free_symbols)
        names = sorted({name for each in (relation, *tied) for name in _names(each)})
        found: list[Sizes] = []
        for group in chain(*(combinations(names, n) for n in (1, 2, 3))):
            for values in product((1, 0), repeat=len(group)):
                pins = dict(zip(group, values, strict=True))
                like = {n: size if n in self._appended_to else 1 for n, size in pins.items()}
                is_known = any(old.items() <= new.items() for old in found for new in (pins, like))
                is_idle = pins != like and (len(pins) > 1 or self._appended_to.intersection(names))
                sizes = None if is_known or is_idle else self._tied(pins)
                if sizes and not _holds(relation, sizes):
                    found.append(pins)
                    yield sizes

    @cached_property
    def _appended_to(self) -> set[str]:
        joins = (
            node for node in calls(self.trace.exported.graph_module) if op_name(node) in _JOINS
        )
        starts = (node.args[0][0].meta["val"] for node in joins if _grows(node))
        found = (self._symbols.get(formula(size)) for x in starts for size in x.shape[1:])
        return {symbol.name for symbol in found if symbol is not None}

    @cached_property
    def _ties(self) -> list[Any]:
        """Equations such as `total == past + new`, even if the code only asked which is larger."""
        return [
            equation
            for relation, _ in self._assumed
            if _compares(relation)
            and (relation.func is sympy.Eq or len(relation.free_symbols) + len(self.pins) > 2)
            and _holds(equation := sympy.Eq(*relation.args), self.sizes)
        ]

    def _tied(self, pins: Sizes) -> Sizes | None:
        """These sizes, and the others moved so that the ties hold."""
        sizes = {**self.sizes, **pins}
        for tie in self._ties:
            if not _holds(tie, sizes):
                free = sorted(set(_names(tie)) - pins.keys(), key=lambda n: (-self.sizes[n], n))
                choices = (
                    {name: size}
                    for name in free
                    if (size := _solution(tie, name, sizes)) >= (name not in self._appended_to)
                )
                if (choice := next(choices, None)) is None:
                    return None
                sizes |= choice
        return sizes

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
                found[size] = own.xreplace(self._symbols)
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


def _compares(relation: Any) -> bool:
    """Whether it weighs sizes against other sizes, and not against a number."""
    if not isinstance(relation, sympy.Rel) or len(relation.free_symbols) < 2:
        return False
    terms = sympy.Add.make_args(sympy.expand(relation.lhs - relation.rhs))
    return len({term.could_extract_minus_sign() for term in terms if term.free_symbols}) > 1


def _solution(equation: Any, name: str, sizes: Sizes) -> int:
    """The size that meets a linear equation, given the others, or else -1."""
    others = {_symbol(n): sympy.Integer(size) for n, size in sizes.items() if n != name}
    with suppress(ZeroDivisionError, AssertionError, ValueError):
        gap = (equation.lhs - equation.rhs).xreplace(others)
        at_zero, at_one = (gap.xreplace({_symbol(name): sympy.Integer(n)}) for n in (0, 1))
        size = int(at_zero // (at_zero - at_one)) if at_zero != at_one else -1
        if size >= 0 and _holds(equation, {**sizes, name: size}):
            return size
    return -1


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

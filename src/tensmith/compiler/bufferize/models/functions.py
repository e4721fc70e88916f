"""Functions, calls and returns.

A caller knows a callee by its `Summary`. A recursive callee has none yet, so its callers assume
that it writes every argument and may return any of them. It must then see to it that its results
can be written, and share no buffer with each other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, product

from tensmith.compiler import ir
from tensmith.compiler.bufferize import layouts
from tensmith.compiler.bufferize.alias_set import AliasSet
from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.buffer_types import BufferTypes, type_of
from tensmith.compiler.bufferize.context import Summary, has_tensor_signature
from tensmith.compiler.bufferize.interface import Alias, ForcedCopy, Model, models, tensor_uses
from tensmith.compiler.bufferize.models.branches import MultiBlock
from tensmith.compiler.bufferize.options import IDENTITY_LAYOUT, INFER_LAYOUT, Options
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.bufferization import ACCESS, BUFFER_LAYOUT, WRITABLE
from tensmith.compiler.dialects.func import CallLike, FunctionLike, ReturnLike


@models(FunctionLike)
class Function(MultiBlock[FunctionLike]):
    at_function_boundary = True

    def _attribute(self, value: ir.Value, key: str) -> object:
        is_parameter = value.block is self.op.body
        return self.op.argument_attributes(value.index).get(key) if is_parameter else None

    def is_writable(self, value: ir.Value) -> bool:
        return self._attribute(value, WRITABLE) is not False

    def describe(self, value: ir.Value) -> str:
        if name := self._attribute(value, tsm.NAME):
            return f"the input '{name}'"
        owner = "" if value.block is self.op.body else "a block of "
        return f"argument {value.index} of {owner}@{self.op.sym_name}"

    def summarize(self, analysis: Analysis) -> Summary:
        op = self.op
        inputs = _tensor_positions(op.function_type.inputs)
        if op.is_declaration:
            summary = _anything(op.function_type)
        else:
            summary = self._summarize_body(analysis, [op.body.arguments[n] for n in inputs])
        stated = {n: op.argument_attributes(n).get(ACCESS) for n in inputs}

        def having(access: str, found: frozenset[int]) -> frozenset[int]:
            return frozenset(
                n for n, s in stated.items() if (access in str(s) if s else n in found)
            )

        return replace(
            summary, read=having("read", summary.read), written=having("write", summary.written)
        )

    def _summarize_body(self, analysis: Analysis, arguments: Sequence[ir.Value]) -> Summary:
        facts, sets = self.facts, analysis.alias_set
        returned = [use for end in self.op.returns for use in tensor_uses(end)]
        pairs = [(argument, use) for argument in arguments for use in returned]
        aliasing = {(a.index, use.index) for a, use in pairs if sets(a) is sets(use.value)}
        differing = {
            (a.index, use.index) for a, use in pairs if not analysis.are_equivalent(a, use.value)
        }
        made_here = {
            use.index for use in returned if set(facts.definitions(use.value)) - set(arguments)
        }
        return Summary(
            read=frozenset(a.index for a in arguments if facts.is_read(a)),
            written=frozenset(a.index for a in arguments if sets(a).writes),
            aliasing=frozenset(aliasing),
            equivalent=frozenset(aliasing - differing),
            views=frozenset({n for _, n in aliasing} - made_here),
            read_only=frozenset(use.index for use in returned if self._is_fixed(sets(use.value))),
            shared=frozenset(
                (first.index, second.index)
                for end in self.op.returns
                for first, second in combinations(tensor_uses(end), 2)
                if sets(first.value) is sets(second.value)
            ),
        )

    def forced_copies(self, analysis: Analysis) -> Iterator[ForcedCopy]:
        context, name = self.facts.context, f"@{self.op.sym_name}"
        if self.op not in context.recursive or self.op not in context.called:
            return
        for end in self.op.returns:
            taken = set()
            for use in tensor_uses(end):
                shared = analysis.alias_set(use.value)
                if shared in taken:
                    yield ForcedCopy(use, f"{name} would return two results in one buffer")
                elif self._is_fixed(shared):
                    yield ForcedCopy(use, f"{name} would hand its callers a read-only buffer")
                else:
                    taken.add(shared)

    def _is_fixed(self, shared: AliasSet) -> bool:
        """Whether the buffer may be one that is read-only for callers too."""
        inner = (value for value in shared.values if value.owner is not self.op.body)
        return not all(self.facts.model_of(value).is_writable(value) for value in inner)

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        if value.block is not self.op.body:
            return super().buffer_type(value, types)
        type = _input_type(self.op, value.index, types.options)
        assert isinstance(type, ir.MemRefType)
        return type

    def has_tensors(self) -> bool:
        return has_tensor_signature(self.op)

    def rewrite(self, rewriter: Rewriter) -> None:
        op = self.op
        signature = buffer_signature(op, rewriter.options)
        results = list(signature.results)
        if op.returns:
            for n in _tensor_positions(op.function_type.results):
                results[n] = self._convert_result(rewriter, n, results[n])
        op.function_type = ir.FunctionType(signature.inputs, tuple(results))
        if op.arg_attrs:
            consumed = (BUFFER_LAYOUT, WRITABLE)
            op.arg_attrs = tuple(
                {key: value for key, value in attributes.items() if key not in consumed}
                for attributes in op.arg_attrs
            )

    def _convert_result(self, rewriter: Rewriter, position: int, type: ir.Type) -> ir.Type:
        """Gives all that is returned at `position` one type: its own, if that may be inferred."""
        assert isinstance(type, ir.MemRefType)
        uses = [end.uses[position] for end in self.op.returns]
        infers = rewriter.options.function_boundary_type_conversion == INFER_LAYOUT
        is_recursive = self.op in self.facts.context.recursive
        if infers and not is_recursive and len(returned := {type_of(u.value) for u in uses}) == 1:
            type = returned.pop()
        for use in uses:
            rewriter.move_to(use.op)
            use.set(rewriter.convert(use.value, type))
        return type


@models(ReturnLike)
class Return(Model[ReturnLike]):
    at_function_boundary = True


@models(CallLike)
class Call(Model[CallLike]):
    at_function_boundary = True

    @cached_property
    def summary(self) -> Summary:
        op, context = self.op, self.facts.context
        callee = context.callee(op)
        if callee in context.summaries:
            return context.summaries[callee]
        inputs, results = (tuple(v.type for v in values) for values in (op.operands, op.results))
        unknown = _anything(ir.FunctionType(inputs, results))
        if context.skips_analysis(callee):  # and so makes no promise about its results
            return replace(unknown, read_only=frozenset(range(len(results))))
        return unknown

    def is_writable(self, value: ir.Value) -> bool:
        return value.index not in self.summary.read_only

    def companions(self, result: ir.Value) -> Sequence[ir.Value]:
        shared = self.summary.shared
        return [other for other in self.op.results if (other.index, result.index) in shared]

    def reads(self, use: ir.Use) -> bool:
        return use.index in self.summary.read

    def writes(self, use: ir.Use) -> bool:
        return use.index in self.summary.written

    def aliases(self, use: ir.Use) -> Sequence[Alias]:
        summary = self.summary
        return [
            Alias(result, (use.index, result.index) in summary.equivalent)
            for result in self.op.results
            if (use.index, result.index) in summary.aliasing
        ]

    def keeps_indices(self, use: ir.Use, alias: ir.Value) -> bool:
        return use.value.type == alias.type and alias.shaped.is_static  # it may be reshaped

    def defines(self, result: ir.Value) -> bool:
        return result.index not in self.summary.views or super().defines(result)

    def _signature(self) -> ir.FunctionType:
        return buffer_signature(self.facts.context.callee(self.op), self.facts.options)

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        type = self._signature().results[value.index]
        assert isinstance(type, ir.MemRefType)
        return type

    def rewrite(self, rewriter: Rewriter) -> None:
        for use, type in zip(self.op.uses, self._signature().inputs, strict=True):
            if use in self.facts.aliases and isinstance(type, ir.MemRefType):
                use.set(rewriter.convert(use.value, type))


def _anything(signature: ir.FunctionType) -> Summary:
    """The summary of a function of which nothing is known."""
    inputs = frozenset(_tensor_positions(signature.inputs))
    aliasing = frozenset(product(inputs, _tensor_positions(signature.results)))
    return Summary(inputs, inputs, aliasing)


def _tensor_positions(types: Sequence[ir.Type]) -> list[int]:
    return [n for n, type in enumerate(types) if isinstance(type, ir.TensorType)]


def buffer_signature(function: FunctionLike, options: Options) -> ir.FunctionType:
    """The function's type with buffers for tensors. One that is rewritten already has it."""
    type = function.function_type
    inputs = (_input_type(function, n, options) for n in range(len(type.inputs)))
    results = (_buffer_type(function, result, options) for result in type.results)
    return ir.FunctionType(tuple(inputs), tuple(results))


def _input_type(function: FunctionLike, number: int, options: Options) -> ir.Type:
    layout = function.argument_attributes(number).get(BUFFER_LAYOUT)
    return _buffer_type(function, function.function_type.inputs[number], options, layout)


def _buffer_type(
    function: FunctionLike, type: ir.Type, options: Options, layout: object = None
) -> ir.Type:
    if not isinstance(type, ir.TensorType):
        return type
    buffer = ir.MemRefType(type.shape, type.element, None, options.memory_space(type, function))
    if layout is not None:
        return replace(buffer, layout=_stated_layout(function, layout, type.rank))
    if options.function_boundary_type_conversion == IDENTITY_LAYOUT:
        return buffer
    return layouts.with_dynamic_layout(buffer)


def _stated_layout(function: FunctionLike, layout: object, rank: int) -> ir.StridedLayout | None:
    if isinstance(layout, ir.AffineMap) and layout.dims == rank:
        if layout.is_identity:
            return None
        layout = layouts.from_affine_map(layout) or layout
    if not isinstance(layout, ir.StridedLayout) or len(layout.strides) != rank:
        raise function.error(f"has the buffer layout {layout}, which is not {rank} strides")
    return layout

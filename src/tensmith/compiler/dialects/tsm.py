"""Tensmith's own ops: what lies between linalg and the HAL."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from tensmith.compiler import ir
from tensmith.compiler.dialects import rules
from tensmith.compiler.dialects.bases import IndexValued, Sized, YieldLike
from tensmith.compiler.dialects.memref import COPY_REASON
from tensmith.compiler.dialects.reshaping import require_same_size
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed, dynamic_part
from tensmith.compiler.ir.kinds import ARRAY, INDEX, INTEGER, MEMREF, TENSOR, require_shape

# Attributes of an entry point's arguments and results.
NAME = "tensmith.name"
DIMS = "tensmith.dims"  # one name for each axis, "" where there is none; equal names, equal sizes
DTYPE = "tensmith.dtype"  # NumPy's name, where the signless element type does not say it
TYPE = "tensmith.type"  # once the value itself has become a buffer
SQUEEZED = "tensmith.squeezed"  # on a result: `TensorSpec.squeezed`, as JSON
STRINGS = "tensmith.strings"  # where the elements are codes of strings: a JSON object of those
KEYS = "tensmith.keys"  # where each row is a dictionary: the keys of the columns, as JSON
CAPACITY = "tensmith.capacity"  # an axis's usual limit if it follows the state's length, else 0
ROWS = "tensmith.rows"  # for an axis that counts a call's rows, how many the state has, else 0


class Work(TypedDict, total=False):
    """What profiles say of a launch. The counts are numbers, or formulas in the inputs' sizes."""

    layers: tuple[str, ...]
    schedule: str
    flops: int | str
    bytes: int | str
    arena: dict[str, Any]


WORK = ir.Property[Work]("tensmith.work", {})


class ReshapeOp(Sized, name="tsm.reshape"):
    """The same elements in row-major order under another shape. A memref must be contiguous."""

    pure = True
    source = ir.Operand(ARRAY)
    dynamic_sizes = ir.Operands(INDEX)
    result_kinds = (ARRAY,)
    syntax = "$source[$dynamic_sizes] attr-dict : type($source) to type(results)"

    def __init__(
        self, source: ir.Value, sizes: Sequence[Mixed], type: ir.Type | None = None
    ) -> None:
        type = type or ir.types.tensor_type(sizes, source.shaped.element)
        super().__init__([source, dynamic_part(sizes)], [type])

    def verify(self) -> None:
        super().verify()
        ir.require(
            type(self.result.type) is type(self.source.type), "cannot mix tensors and memrefs"
        )
        rules.require_element(self.result, self.source)
        require_same_size(self.result, self.source)


class AttentionOp(ir.Operation, name="tsm.attention"):
    """`softmax(select(keep, scale * query @ key^T, fill) + mask) @ value` over the last two axes.

    All operands have the same leading axes: query `[..., M, D]`, key `[..., N, D]`, value
    `[..., N, E]`, keep and mask `[..., M, N]`, lengths `[...]` and output `[..., M, E]`.

    The three ways to leave out a key differ in what becomes of a NaN. `mask` hides none. `keep`
    hides one in the key, but a weight of zero still multiplies the value. Keys and values from
    `lengths` on are not read at all.

    A row whose scores are all -inf gives NaN. With `zero_masked_rows` it has weights of zero
    instead, and with `zero_nan_rows` so has every row whose softmax is NaN.

    Two operands only save work, and their first axis may be empty. `spans` `[1, ..., M, 4]` has two
    ranges of keys for each query: the masks hide all outside the first, and change none inside the
    second. `wild` `[1, ...]` is 0 where keys and values are too small to show through a mask.

    `in_parts` deals the keys out, in any way, and leaves the merging to others. The output is then
    `[..., P, M, E + 4]`: weighted values, highest score, total weight, and twice the head's length.
    """

    TOTALS = 4

    pure = True
    query = ir.Operand(ARRAY)
    key = ir.Operand(ARRAY)
    value = ir.Operand(ARRAY)
    output = ir.Operand(ARRAY)
    mask = ir.OptionalOperand(ARRAY)
    keep = ir.OptionalOperand(ARRAY)
    lengths = ir.OptionalOperand(ARRAY)
    spans = ir.OptionalOperand(ARRAY)
    wild = ir.OptionalOperand(ARRAY)
    scale = ir.Property[ir.FloatAttr]()
    fill = ir.Property[ir.FloatAttr](default=ir.FloatAttr(-math.inf, ir.types.f64))
    zero_masked_rows = ir.Flag()
    zero_nan_rows = ir.Flag()
    in_parts = ir.Flag()
    syntax = (
        "$query, $key, $value into $output {mask($mask)} {keep($keep)} {lengths($lengths)}"
        " {spans($spans)} {wild($wild)} attr-dict : signature"
    )

    def __init__(
        self,
        query: ir.Value,
        key: ir.Value,
        value: ir.Value,
        output: ir.Value,
        mask: ir.Value | None = None,
        keep: ir.Value | None = None,
        lengths: ir.Value | None = None,
        spans: ir.Value | None = None,
        wild: ir.Value | None = None,
        *,
        scale: float,
        fill: float = -math.inf,
        zero_masked_rows: bool = False,
        zero_nan_rows: bool = False,
    ) -> None:
        attributes = {
            "scale": ir.FloatAttr(scale, ir.types.f64),
            "fill": None if keep is None else ir.FloatAttr(fill, ir.types.f64),
        }
        operands = [query, key, value, output, mask, keep, lengths, spans, wild]
        super().__init__(operands, [output.type], attributes)
        self.zero_masked_rows, self.zero_nan_rows = zero_masked_rows, zero_nan_rows

    def with_masks(
        self, mask: ir.Value | None, keep: ir.Value | None, lengths: ir.Value | None
    ) -> "AttentionOp":
        """A new op that differs only in these."""
        return AttentionOp(
            *(self.query, self.key, self.value, self.output, mask, keep, lengths),
            scale=self.scale.value,
            fill=self.fill.value,
            zero_masked_rows=self.zero_masked_rows,
            zero_nan_rows=self.zero_nan_rows,
        )

    @property
    def masks(self) -> list[ir.Value]:
        """The operands that have an element for each score."""
        return [operand for operand in (self.mask, self.keep) if operand is not None]

    def masked(self, score: Scalar, element_of: Callable[[ir.Value], Scalar]) -> Scalar:
        """What enters the softmax, given the score's element of each of the `masks`."""
        if self.keep is not None:
            score = element_of(self.keep).to(ir.types.i1).select(score, self.fill.value)
        return score if self.mask is None else score + element_of(self.mask).to(score.element)

    def infer_results(self) -> list[ir.Type]:
        return [self.output.type] if isinstance(self.output.type, ir.TensorType) else []

    def verify(self) -> None:
        ir.require(min(value.shaped.rank for value in self.operands[:4]) >= 2, "needs matrices")
        *batch, m, d = self.query.shaped.shape
        n, e = self.key.shaped.shape[-2], self.value.shaped.shape[-1]
        output = (ir.DYNAMIC, m, e + self.TOTALS) if self.in_parts else (m, e)
        last_axes = {"key": (n, d), "value": (n, e), "output": output}
        for name, last in {**last_axes, "mask": (m, n), "keep": (m, n), "lengths": ()}.items():
            if (operand := getattr(self, name)) is not None:
                require_shape(f"'{name}'", operand.shaped.shape, (*batch, *last))
        ir.require((self.spans is None) == (self.wild is None), "needs 'spans' and 'wild' together")
        if self.spans is not None and self.wild is not None:
            ir.require(not self.in_parts, "cannot have 'spans' and go in parts")
            require_shape("'spans'", self.spans.shaped.shape, (1, *batch, m, 4))
            require_shape("'wild'", self.wild.shaped.shape, (1, *batch))
        if self.keep is not None:
            ir.require(self.keep.shaped.element == ir.types.i1, "needs 'keep' to hold i1")
        if self.lengths is not None:
            ir.require(self.lengths.shaped.element == ir.types.i64, "needs 'lengths' to hold i64")


class ReadStateOp(ir.Operation, name="tsm.read_state"):
    """A tensor of the state as a call sees it. Attention reads through it, and makes no copy.

    Row `n` of the result is row `rows[n]` of `source`, which must exist. Floats may be widened.
    Along `axis`, it may be moved by one of two amounts, neither negative: up by `padding[n]`, with
    zeros before it, or down by `skipped[n]`, with its last position repeated.
    """

    pure = True
    source = ir.Operand(TENSOR)
    rows = ir.OptionalOperand(TENSOR)
    padding = ir.OptionalOperand(TENSOR)
    skipped = ir.OptionalOperand(TENSOR)
    axis = ir.Property[int](default=0)
    result_kinds = (TENSOR,)
    syntax = "$source {rows($rows)} {padding($padding)} {skipped($skipped)} attr-dict : signature"

    def __init__(
        self,
        source: ir.Value,
        element: ir.Type,
        rows: ir.Value | None = None,
        padding: ir.Value | None = None,
        skipped: ir.Value | None = None,
        axis: int = 0,
    ) -> None:
        shape = (rows or source).shaped.shape[0], *source.shaped.shape[1:]
        attributes = {"axis": axis if padding or skipped else None}
        operands = [source, rows, padding, skipped]
        super().__init__(operands, [ir.TensorType(shape, element)], attributes)

    def verify(self) -> None:
        count, *rest = self.result.shaped.shape or [0]
        kept = count if self.rows is None else ir.DYNAMIC
        require_shape("'source'", self.source.shaped.shape, (kept, *rest))
        for name in ("rows", "padding", "skipped"):
            if (operand := getattr(self, name)) is not None:
                require_shape(f"'{name}'", operand.shaped.shape, (count,))
                ir.require(operand.shaped.element == ir.types.i64, f"needs '{name}' to hold i64")
        if self.padding or self.skipped:
            ir.require(not (self.padding and self.skipped), "cannot move rows both ways")
            ir.require(0 < self.axis <= len(rest), "moves along no axis of a row")


class ProcedureOp(ir.Operation, name="tsm.procedure"):
    """Scalar code for what no loop nest of indexing maps describes, such as a sort or a scatter.

    The body runs once for each point of `grid`, in any order or at once. It gets that point, and a
    memref for each input and output; it may capture scalars, and ends in an empty `tsm.yield`.
    It only reads the inputs. The results are the outputs as it leaves them. No two points touch
    the same place if either writes to it. An index out of range fails the run.
    """

    pure = True
    grid = ir.Operands(INDEX)
    inputs = ir.Operands(ARRAY)
    outputs = ir.Operands(ARRAY)
    last_rows = ir.Property[int | None]("tensmith.last_rows", None)
    """The axis along which it writes the last rows in use, an element a point, and else padding."""
    computes_input = ir.Flag("tensmith.computes_input")
    """Its first input is read only at each point, so that need not be in memory."""
    region_count = 1
    ends_with = ("tsm.yield",)
    implicit_terminator = True
    syntax = (
        "grid($grid) {ins($inputs : type($inputs))} {outs($outputs : type($outputs))}"
        " attr-dict-with-keyword region"
    )

    def __init__(
        self, grid: Sequence[ir.Value], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
    ) -> None:
        buffers = (ir.MemRefType(v.shaped.shape, v.shaped.element) for v in (*inputs, *outputs))
        body = ir.Block([*[ir.types.index] * len(grid), *buffers])
        results = [output.type for output in outputs]
        super().__init__([grid, inputs, outputs], results, regions=[ir.Region(body)])

    @property
    def point(self) -> list[ir.Value]:
        return self.body.arguments[: len(self.grid)]

    @property
    def buffers(self) -> list[ir.Value]:
        return self.body.arguments[len(self.grid) :]

    def infer_results(self) -> list[ir.Type]:
        return [value.type for value in self.outputs if isinstance(value.type, ir.TensorType)]

    def absorbs(self, nested: ir.Operation) -> bool:
        return True

    def verify(self) -> None:
        arrays = [value.shaped for value in (*self.inputs, *self.outputs)]
        buffers = [ir.MemRefType(array.shape, array.element) for array in arrays]
        rules.require_block(self.body, [*rules.types_of(self.grid), *buffers], [])


class AlternativeOp(ir.Operation, name="tsm.alternative"):
    """Gives its operands. Its body yields the same, by steps that suit a device of many threads.

    Each family of devices keeps one of the two.
    """

    pure = True
    usual = ir.Operands(TENSOR)
    region_count = 1
    ends_with = ("scf.yield",)
    syntax = "$usual : type($usual) attr-dict-with-keyword region"

    def __init__(self, usual: Sequence[ir.Value]) -> None:
        super().__init__([usual], rules.types_of(usual), regions=[ir.Region(ir.Block())])

    def infer_results(self) -> list[ir.Type]:
        return rules.types_of(self.usual)

    def verify(self) -> None:
        rules.require_block(self.body, [], self.infer_results())


class DispatchOp(ir.Operation, name="tsm.dispatch"):
    """The work of one kernel, in destination-passing style.

    The body has an argument for each operand, and yields the new contents of each output. It stays
    on tensors when the operands become memrefs. Inputs are tensors or scalars, and are only read.
    An output is written whole, and is read too if it is listed in `updated`. An operand listed in
    `elementwise` is touched only at the place being written, so it may share the output's buffer.
    """

    isolated = True
    inputs = ir.Operands()
    outputs = ir.Operands(ARRAY)
    updated = ir.Integers(default=())  # operand numbers
    elementwise = ir.Integers(default=())  # operand numbers
    copy_reason = COPY_REASON
    region_count = 1
    ends_with = ("tsm.yield",)
    syntax = (
        "{ins($inputs : type($inputs))} {outs($outputs : type($outputs))}"
        " {updated $updated} {elementwise $elementwise} attr-dict-with-keyword region"
    )

    def __init__(self, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
        body = ir.Block(_as_tensor(value.type) for value in (*inputs, *outputs))
        results = [output.type for output in outputs if isinstance(output.type, ir.TensorType)]
        super().__init__([inputs, outputs], results, regions=[ir.Region(body)])

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)

    def infer_results(self) -> list[ir.Type]:
        return [value.type for value in self.outputs if isinstance(value.type, ir.TensorType)]

    def verify(self) -> None:
        arguments, yielded = self.body.arguments, self.body.terminator.operands
        for what, inner, outer in (
            ("arguments", arguments, self.operands),
            ("yields", yielded, self.outputs),
        ):
            ir.require_equal(f"the number of {what}", len(inner), len(outer))
            for inside, outside in zip(inner, outer, strict=True):
                if isinstance(inside.type, ir.TensorType) and ARRAY.admits(outside.type):
                    rules.require_alike(f"each of the {what}", inside, outside)
                else:
                    ir.require_equal(f"each of the {what}", inside.type, _as_tensor(outside.type))
        numbers = (*self.updated, *self.elementwise)
        ir.require(
            all(0 <= n < len(self.uses) for n in numbers), "lists an operand that it does not have"
        )


def _as_tensor(type: ir.Type) -> ir.Type:
    return ir.TensorType(type.shape, type.element) if isinstance(type, ir.MemRefType) else type


class YieldOp(YieldLike, name="tsm.yield"): ...


class LaunchOp(ir.Operation, name="tsm.launch"):
    """Runs a kernel of an executable over a grid of workgroups.

    The kernel's bindings are the whole `buffers`, of which it writes those numbered in `written`.
    Its push constants are the scalars in `constants`, and then one id for each of `failures`.
    The constants numbered in `parameters` go in the parameter buffer, and their places are pushed.
    """

    grid = ir.Operands(INDEX)
    constants = ir.Operands()
    buffers = ir.Operands(MEMREF)
    kernel = ir.Property[ir.SymbolRef]()
    written = ir.Integers()
    parameters = ir.Integers(default=())
    failures = ir.Property[tuple[str, ...]]()  # what to tell the user, layer included
    work = WORK
    result_kinds = ()
    syntax = (
        "$kernel grid($grid) {constants($constants : type($constants))}"
        " {buffers($buffers : type($buffers))} written $written {parameters $parameters} attr-dict"
    )

    def __init__(
        self,
        kernel: ir.SymbolRef,
        grid: Sequence[ir.Value],
        constants: Sequence[ir.Value],
        buffers: Sequence[ir.Value],
        written: Sequence[int],
        failures: Sequence[str],
    ) -> None:
        attributes = {
            "kernel": kernel,
            "written": ir.DenseArray(tuple(written)),
            "failures": tuple(failures),
        }
        super().__init__([grid, constants, buffers], (), attributes)

    def verify(self) -> None:
        ir.require(
            all(0 <= n < len(self.buffers) for n in self.written),
            "writes a buffer that it does not have",
        )


class WorkgroupIdOp(IndexValued, name="tsm.workgroup_id"):
    axis = ir.Property[int]()
    syntax = "$axis attr-dict"

    def __init__(self, axis: int) -> None:
        super().__init__((), [ir.types.index], {"axis": axis})

    def verify(self) -> None:
        rules.require_axes("'axis'", [self.axis], 3)


class ParameterOp(ir.Operation, name="tsm.parameter"):
    """In a kernel: the integer at `place` in the submission's parameter buffer."""

    pure = True
    place = ir.Operand(INDEX)
    result_kinds = (INDEX | INTEGER,)
    syntax = "$place attr-dict : type(results)"

    def __init__(self, place: ir.Value, type: ir.Type) -> None:
        super().__init__([place], [type])


class FailOp(ir.Operation, name="tsm.fail"):
    """In a kernel: writes `failure` to the status word, and goes on."""

    failure = ir.Operand(INTEGER)
    result_kinds = ()
    syntax = "$failure attr-dict : type($failure)"

    def __init__(self, failure: ir.Value) -> None:
        super().__init__([failure])

"""Tensmith's own ops: what lies between linalg and the HAL."""

from collections.abc import Sequence

from tensmith.compiler.dialects.slicing import Mixed, dynamic_part, merge
from tensmith.compiler.ir import (
    UNIT,
    Block,
    DenseArray,
    FloatAttr,
    Integers,
    MemRefType,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    Region,
    SymbolRef,
    TensorType,
    Type,
    Value,
    types,
)

# Attributes of an entry point's arguments and results.
NAME = "tensmith.name"
DIMS = "tensmith.dims"  # one name for each axis, "" where there is none; equal names, equal sizes
DTYPE = "tensmith.dtype"  # NumPy's name, where the signless element type does not say it

# An attribute of a launch: its layers, schedule, FLOPs and bytes, for profiles.
WORK = "tensmith.work"


class ReshapeOp(Operation, name="tsm.reshape"):
    """The same elements in row-major order under another shape. A memref must be contiguous."""

    pure = True
    source = Operand()
    dynamic_sizes = Operands()

    def __init__(self, source: Value, sizes: Sequence[Mixed], type: Type | None = None) -> None:
        type = type or types.tensor_type(sizes, source.shaped.element)
        super().__init__([source, dynamic_part(sizes)], [type])

    @property
    def sizes(self) -> list[Mixed]:
        return merge(self.result.shaped.shape, self.dynamic_sizes)


class AttentionOp(Operation, name="tsm.attention"):
    """`softmax(scale * query @ key^T + mask) @ value` over the last two axes.

    All operands have the same leading axes: query `[..., M, D]`, key `[..., N, D]`, value
    `[..., N, E]`, mask `[..., M, N]` and output `[..., M, E]`. A row whose scores are all -inf
    gives NaN; with `zero_nan_rows`, any row whose softmax is NaN has weights of zero instead.
    """

    pure = True
    query = Operand()
    key = Operand()
    value = Operand()
    output = Operand()
    mask = OptionalOperand()
    scale = Property[FloatAttr]()
    zero_nan_rows = Property[object](default=None)

    def __init__(
        self,
        query: Value,
        key: Value,
        value: Value,
        output: Value,
        mask: Value | None,
        scale: float,
        zero_nan_rows: bool,
    ) -> None:
        attributes = {
            "scale": FloatAttr(scale, types.f64),
            "zero_nan_rows": UNIT if zero_nan_rows else None,
        }
        super().__init__([query, key, value, output, mask], [output.type], attributes)


class ProcedureOp(Operation, name="tsm.procedure"):
    """Scalar code for what no loop nest of indexing maps describes, such as a sort or a scatter.

    The body runs once for each point of `grid`, in any order or at once. It gets that point, and a
    memref for each input and output; it may capture scalars, and ends in an empty `tsm.yield`.
    It only reads the inputs. The results are the outputs as it leaves them. No two points touch
    the same place if either writes to it. An index out of range fails the run.
    """

    pure = True
    grid = Operands()
    inputs = Operands()
    outputs = Operands()

    def __init__(
        self, grid: Sequence[Value], inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        buffers = (MemRefType(v.shaped.shape, v.shaped.element) for v in (*inputs, *outputs))
        body = Block([*[types.index] * len(grid), *buffers])
        results = [output.type for output in outputs]
        super().__init__([grid, inputs, outputs], results, regions=[Region(body)])

    @property
    def point(self) -> list[Value]:
        return self.body.arguments[: len(self.grid)]

    @property
    def buffers(self) -> list[Value]:
        return self.body.arguments[len(self.grid) :]


class DispatchOp(Operation, name="tsm.dispatch"):
    """The work of one kernel, in destination-passing style.

    The body has an argument for each operand, and yields the new contents of each output. It stays
    on tensors when the operands become memrefs. Inputs are tensors or scalars, and are only read.
    An output is written whole, and is read too if it is listed in `updated`. An operand listed in
    `elementwise` is touched only at the place being written, so it may share the output's buffer.
    """

    isolated = True
    inputs = Operands()
    outputs = Operands()
    updated = Integers(default=())  # operand numbers
    elementwise = Integers(default=())  # operand numbers

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        body = Block(_as_tensor(value.type) for value in (*inputs, *outputs))
        results = [output.type for output in outputs if isinstance(output.type, TensorType)]
        super().__init__([inputs, outputs], results, regions=[Region(body)])

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return bool(self.results)


def _as_tensor(type: Type) -> Type:
    return TensorType(type.shape, type.element) if isinstance(type, MemRefType) else type


class YieldOp(Operation, name="tsm.yield"):
    terminator = True
    values = Operands()

    def __init__(self, values: Sequence[Value]) -> None:
        super().__init__([values])


class LaunchOp(Operation, name="tsm.launch"):
    """Runs a kernel of an executable over a grid of workgroups.

    The kernel's bindings are the whole `buffers`, of which it writes those numbered in `written`.
    Its push constants are the scalars in `constants`, and then one id for each of `failures`.
    """

    grid = Operands()
    constants = Operands()
    buffers = Operands()
    kernel = Property[SymbolRef]()
    written = Integers()
    failures = Property[tuple[str, ...]]()  # what to tell the user, layer included

    def __init__(
        self,
        kernel: SymbolRef,
        grid: Sequence[Value],
        constants: Sequence[Value],
        buffers: Sequence[Value],
        written: Sequence[int],
        failures: Sequence[str],
    ) -> None:
        attributes = {
            "kernel": kernel,
            "written": DenseArray(tuple(written)),
            "failures": tuple(failures),
        }
        super().__init__([grid, constants, buffers], (), attributes)


class WorkgroupIdOp(Operation, name="tsm.workgroup_id"):
    pure = True
    axis = Property[int]()

    def __init__(self, axis: int) -> None:
        super().__init__((), [types.index], {"axis": axis})


class FailOp(Operation, name="tsm.fail"):
    """In a kernel: writes `failure` to the status word, and goes on."""

    failure = Operand()

    def __init__(self, failure: Value) -> None:
        super().__init__([failure])

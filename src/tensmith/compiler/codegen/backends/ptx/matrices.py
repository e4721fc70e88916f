"""Squares of 16, on `mma.sync`.

A square is four quarters of 8 x 8, in the order 0 2 over 1 3. Thread `t` holds two neighbours of
each: in row `t // 4`, from column `t % 4 * 2`. In a right matrix, each quarter is transposed.
"""

from tensmith.compiler.codegen.backends.llvm.terms import Term, spell, splat
from tensmith.compiler.codegen.backends.ptx.abi import special_register, tile_address
from tensmith.compiler.codegen.backends.ptx.arithmetic import pack
from tensmith.compiler.codegen.backends.ptx.function import GpuFunction, prints
from tensmith.compiler.codegen.backends.ptx.instructions import assemble
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Operation, types


@prints(gpu.MatrixZeroOp)
def _zeros(f: GpuFunction, op: Operation) -> Term:
    return splat(0, op.result.type)


@prints(gpu.MatrixLoadOp)
def _load(f: GpuFunction, op: gpu.MatrixLoadOp, _: Term, start: Term) -> Term:
    """Each eight threads give the rows of a quarter."""
    down, across = (4, 3) if op.by_columns else (3, 4)
    place = _from_lane(f, (0, 3, op.stride), (down, 1, 8 * op.stride), (across, 1, 8))
    is_turned = op.by_columns != op.is_right
    text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * is_turned}.shared.b16 {{$0,$1,$2,$3}}, [$4];"
    words = assemble(f, text, [_address(f, op, start, place)], ["i32"] * 4)
    return pack(f, spell(op.result.type), words)


@prints(gpu.MatrixStoreOp)
def _store(f: GpuFunction, op: gpu.MatrixStoreOp, matrix: Term, _: Term, start: Term) -> None:
    sums, place = _lanes(f, matrix, "float", 8), _from_lane(f, (2, 3, op.stride), (0, 2, 2))
    address = _address(f, op, start, place)
    for n in range(4):
        offset = types.byte_width(types.f32) * 8 * (n % 2 * op.stride + n // 2)
        text = f"st.shared.v2.f32 [$0+{offset}], {{$1,$2}};"
        assemble(f, text, [address, *sums[2 * n : 2 * n + 2]])


@prints(gpu.MatrixJoinOp)
def _join(f: GpuFunction, op: Operation, cells: Term) -> Term:
    return f.cast("bitcast", cells, spell(op.result.type))


@prints(gpu.MatrixSplitOp)
def _split(f: GpuFunction, op: Operation, sums: Term) -> list[Term]:
    return _lanes(f, sums, "float", len(op.results))


@prints(gpu.MatrixProductOp)
def _multiply(f: GpuFunction, op: gpu.MatrixProductOp, left: Term, right: Term, sums: Term) -> Term:
    """An instruction takes half of the columns, and before sm_80 half of the steps too."""
    a, b, c = _lanes(f, left, "i32", 4), _lanes(f, right, "i32", 4), _lanes(f, sums, "float", 8)
    words, operands = (
        (2, "{$8,$9,$10,$11}, {$12,$13}") if f.device.capability >= 80 else (1, "{$8,$9}, {$10}")
    )
    name = f"mma.sync.aligned.m16n8k{8 * words}.row.col.f32.{op.element}.{op.element}.f32"
    text = f"{name} {{$0,$1,$2,$3}}, {operands}, {{$4,$5,$6,$7}};"
    for step in range(0, 2, words):
        for half in range(2):
            factors = *a[2 * step :][: 2 * words], *b[2 * half + step :][:words]
            cells = slice(4 * half, 4 * half + 4)
            c[cells] = assemble(f, text, [*c[cells], *factors], ["float"] * 4)
    return pack(f, sums.type, c)


def _from_lane(f: GpuFunction, *fields: tuple[int, int, int]) -> Term:
    """A sum over fields of the lane's number: each one's lowest bit, its bits, and its weight."""
    lane, total = special_register(f, "tid.x"), splat(0, types.i32)
    for low, bits, weight in fields:
        field = lane
        for opcode, number in ("lshr", low), ("and", 2**bits - 1), ("mul", weight):
            field = f.binary(opcode, field, splat(number, types.i32))
        total = f.binary("add", total, field)
    return total


def _address(
    f: GpuFunction, op: gpu.MatrixLoadOp | gpu.MatrixStoreOp, start: Term, place: Term
) -> Term:
    assert isinstance(op.memory.op, gpu.TileMemoryOp)
    return tile_address(f, op.memory.op, f.binary("add", place, f.cast("trunc", start, "i32")))


def _lanes(f: GpuFunction, vector: Term, element: str, count: int) -> list[Term]:
    return [f.pure(element, f"extractelement {{0}}, i32 {n}", vector) for n in range(count)]

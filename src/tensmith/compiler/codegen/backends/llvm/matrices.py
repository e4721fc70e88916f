"""Matrix registers, as AMX has them."""

from tensmith.compiler.codegen.backends.llvm.abi import reserve_scratch
from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, splat
from tensmith.compiler.dialects import matrices
from tensmith.compiler.ir import Operation, types

_TRANSFERS = {
    matrices.LoadOp: "tileloadd64",
    matrices.StreamOp: "tileloaddt164",
    matrices.StoreOp: "tilestored64",
}
# Palette 1, then each register's bytes in a row, and then each one's rows.
_CONFIGURATION = [1, *[0] * 15, *[4 * matrices.SIDE, 0] * 8, *[0] * 16, *[matrices.SIDE] * 8]


@prints(matrices.AcquireOp)
def _acquire(f: Function, op: Operation) -> None:
    place = reserve_scratch(f, 64)
    numbers = ", ".join(f"i8 {n}" for n in [*_CONFIGURATION, *[0] * 8])
    f.write(f"store volatile <64 x i8> <{numbers}>, {place}")
    f.write(f"call void @llvm.x86.ldtilecfg({place})")


@prints(matrices.ReleaseOp)
def _release(f: Function, op: Operation) -> None:
    f.write("call void @llvm.x86.tilerelease()")


@prints(matrices.ClearOp)
def _clear(f: Function, op: matrices.ClearOp) -> None:
    f.write(f"call void @llvm.x86.tilezero(i8 {op.register})")


@prints(*_TRANSFERS)
def _transfer(f: Function, op: matrices.TransferOp, base: Term, start: Term, stride: Term) -> None:
    size = types.byte_width(op.buffer.shaped.element)
    address = f.pure("ptr", f"getelementptr i{8 * size}, {{0}}, {{1}}", base, start)
    apart = f.binary("mul", stride, splat(size, types.index))
    f.write(f"call void @llvm.x86.{_TRANSFERS[type(op)]}(i8 {op.register}, {address}, {apart})")


@prints(matrices.MultiplyOp)
def _multiply(f: Function, op: matrices.MultiplyOp) -> None:
    f.write(f"call void @llvm.{op.intrinsic}(i8 {op.sums}, i8 {op.left}, i8 {op.right})")

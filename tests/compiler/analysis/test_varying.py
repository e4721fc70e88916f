import numpy as np
import pytest
from support.compiled import compile_verified
from support.decoders import counters
from support.devices import DEVICES, require_device
from support.mlir import parse

import tensmith
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.analysis.varying import Varying
from tensmith.compiler.dialects import arith, func, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import Builder, expr, types

COUNTING = """
func.func @main(%x: tensor<?x2xi64>, %bias: i64) -> tensor<2xi64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?x2xi64>
  %zeros = arith.constant dense<0> : tensor<2xi64>
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zeros) -> tensor<2xi64> {
    %row = tensor.extract_slice %x[%i, 0] [1, 2] [1, 1] : tensor<?x2xi64> to tensor<2xi64>
    %j = arith.index_cast %i : index to i64
    %k = arith.addi %j, %bias : i64
    %factor = tensor.splat %k : tensor<2xi64>
    %term = arith.muli %row, %factor : tensor<2xi64>
    %next = arith.addi %total, %term : tensor<2xi64>
    scf.yield %next : tensor<2xi64>
  }
  return %sum : tensor<2xi64>
}"""


@pytest.mark.parametrize("device", DEVICES)
def test_counters_and_scalar_inputs_key_no_recording(device):
    require_device(device)
    x = np.arange(80).reshape(40, 2)
    with tensmith.load(compile_verified(parse(COUNTING), device), device) as model:
        for bias in (1, -(2**40)):
            np.testing.assert_array_equal(model(x, bias), (np.arange(40) + bias) @ x)
        # Before the loop, after it, and for its runs of 16 and of 4 iterations.
        assert counters(model).command_buffers_recorded <= 4


def test_bounds_hold_at_every_length():
    module, function = ModuleOp(), func.FuncOp("main", [], [])
    builder = Builder(module.body.insert(function).body)
    load = builder.insert(util.GlobalLoadOp("length", types.index))
    load.capacity = 20
    is_odd = builder.emit(arith.CmpIOp("eq", load.result, arith.constant(builder, 3)))
    chosen = builder.emit(arith.SelectOp(is_odd, arith.constant(builder, 25), load.result))
    builder.insert(func.ReturnOp())
    shapes = Shapes(module)
    n, c = shapes.index(load.result), shapes.index(chosen)
    varying = Varying(module, shapes)
    sizes = [n * n, 30 - n, (20 - n) * n, expr.ceildiv(n, 3), 50 // (n + 1), n % 4, c * n]
    for size in [*sizes, expr.minimum(n, 7) - expr.maximum(n, 9) + 30]:
        values = ({str(n): k, str(c): 25 if k == 3 else k} for k in range(21))
        assert max(expr.substitute(size, each) for each in values) <= varying.most(size) <= 500

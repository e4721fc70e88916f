import numpy as np
import pytest
from support.compiled import compile_verified
from support.decoders import counters
from support.devices import require_device
from support.mlir import parse

import tensmith

# Two carried tensors change places, one is written in place, and a branch follows the counter.
FIBONACCI = """
func.func @main(%x: tensor<?x3xi64>, %from: index, %to: index)
    -> (tensor<3xi64>, tensor<?x3xi64>) {
  %zeros = arith.constant dense<0> : tensor<3xi64>
  %c30 = arith.constant 30 : index
  %step = arith.constant STEP : index
  BOUNDS
  %r:3 = scf.for %i = %lower to %upper step %step iter_args(%a = %zeros, %b = %zeros, %rows = %x)
      -> (tensor<3xi64>, tensor<3xi64>, tensor<?x3xi64>) {
    %is_early = arith.cmpi slt, %i, %c30 : index
    %k = scf.if %is_early -> index {
      %square = arith.muli %i, %i : index
      scf.yield %square : index
    } else {
      scf.yield %i : index
    }
    %wide = arith.index_cast %k : index to i64
    %factor = tensor.splat %wide : tensor<3xi64>
    %row = tensor.extract_slice %rows[%i, 0] [1, 3] [1, 1] : tensor<?x3xi64> to tensor<3xi64>
    %term = arith.muli %row, %factor : tensor<3xi64>
    %both = arith.addi %a, %b : tensor<3xi64>
    %c = arith.addi %both, %term : tensor<3xi64>
    %new = tensor.insert_slice %c into %rows[%i, 0] [1, 3] [1, 1]
        : tensor<3xi64> into tensor<?x3xi64>
    scf.yield %b, %c, %new : tensor<3xi64>, tensor<3xi64>, tensor<?x3xi64>
  }
  return %r#0, %r#2 : tensor<3xi64>, tensor<?x3xi64>
}"""
ROWS = np.arange(1200).reshape(400, 3) % 7


def fibonacci(lower="%from", upper="%to", step=1):
    def bound(name, value):
        if isinstance(value, int):
            return f"%{name} = arith.constant {value} : index\n"
        return f"%{name} = arith.maxsi {value}, {value} : index\n"

    bounds = bound("lower", lower) + bound("upper", upper)
    return parse(FIBONACCI.replace("STEP", str(step)).replace("BOUNDS", bounds))


def check(model, lower, upper, step):
    a, b, rows = 0 * ROWS[0], 0 * ROWS[0], ROWS.copy()
    for i in range(lower, upper, step):
        a, b = b, a + b + rows[i] * (i * i if i < 30 else i)
        rows[i] = b
    for actual, expected in zip(model(ROWS, lower, upper), (a, rows), strict=True):
        np.testing.assert_array_equal(actual, expected)


def submissions(model, *inputs):
    before = counters(model).submissions
    model(*inputs)
    return counters(model).submissions - before


@pytest.mark.parametrize(("device", "step"), [("cpu", 1), ("cpu", 3), ("vulkan", 2), ("cuda", 2)])
def test_every_count_gives_the_loops_values(device, step):
    require_device(device)
    with tensmith.load(compile_verified(fibonacci(step=step), device), device) as model:
        for lower, upper in [(5, 2), *((n % 3, n) for n in range(70)), (0, 400)]:
            check(model, lower, upper, step)
        assert submissions(model, ROWS, 0, 400) <= 400 // step // 16 + 8


@pytest.mark.parametrize(("lower", "upper", "most"), [(3, 40, 1), (9, 9, 1), (1, 400, 27)])
def test_a_known_count_leaves_few_submissions(lower, upper, most):
    with tensmith.load(compile_verified(fibonacci(lower, upper))) as model:
        check(model, lower, upper, 1)
        assert submissions(model, ROWS, 0, 0) <= most


@pytest.mark.parametrize(("lower", "upper"), [(-1, 40), (380, 412)])
def test_a_step_outside_the_tensor_still_fails(lower, upper):
    with tensmith.load(compile_verified(fibonacci())) as model:
        with pytest.raises(tensmith.RunError, match="out of range"):
            model(ROWS, lower, upper)
        check(model, 0, 40, 1)

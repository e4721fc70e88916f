from pathlib import Path

import numpy as np
import pytest
from support.mlir import cases, check, parse, transform

from tensmith.compiler import interpreter
from tensmith.compiler.dialects import cf, func
from tensmith.compiler.host.bounds import GuardViews
from tensmith.compiler.host.flatten import FlattenBuffers
from tensmith.errors import CompileError


@pytest.mark.parametrize("text", cases(Path(__file__).parent / "cases" / "flatten.mlir"))
def test_flattening_keeps_the_values(text):
    before, after = parse(text), check(text, FlattenBuffers())
    name, x = before.find(func.FuncOp)[0].sym_name, np.arange(64, dtype=np.float32).reshape(4, 16)
    np.testing.assert_equal(interpreter.run(after, name, [x]), interpreter.run(before, name, [x]))


@pytest.mark.parametrize(("size", "checks"), [("%clamped", 0), ("%n", 1)])
def test_only_what_the_shapes_do_not_prove_is_checked_and_only_once(size, checks):
    text = f"""
    func.func @main(%table: tensor<512xf32>, %x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {{
      %c0 = arith.constant 0 : index
      %c512 = arith.constant 512 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %clamped = arith.minsi %n, %c512 : index
      %a = tensor.extract_slice %table[0] [{size}] [1] : tensor<512xf32> to tensor<?xf32>
      %b = tensor.extract_slice %table[0] [{size}] [1] : tensor<512xf32> to tensor<?xf32>
      return %a, %b : tensor<?xf32>, tensor<?xf32>
    }}"""
    assert len(transform(text, GuardViews()).find(cf.AssertOp)) == checks


def test_a_global_of_dynamic_shape_is_refused():
    text = """
    util.global private mutable @state : memref<?xf32>
    func.func @main() -> memref<?xf32> {
      %x = util.global.load @state : memref<?xf32>
      return %x : memref<?xf32>
    }"""
    with pytest.raises(CompileError, match="@state needs a static shape"):
        transform(text, FlattenBuffers())

from pathlib import Path

import numpy as np
import pytest
from support.mlir import cases, transform
from support.values import check_and_compare

from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import DenseElements
from tensmith.compiler.rewriting.normalize import Normalize
from tensmith.compiler.simplify.canonicalize import Canonicalize
from tensmith.compiler.simplify.fold import FoldConstants


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("fold.mlir")))
def test_case(text):
    check_and_compare(text, Normalize(), Canonicalize(), FoldConstants())


def folded(text, weights):
    """The module after folding, with `weights` in place of its first constant."""
    module = transform(text, Normalize())
    module.find(arith.ConstantOp)[0].value = DenseElements(weights)
    FoldConstants().run(module)
    return module


def test_moved_weights_stay_views():
    text = """func.func @main() -> tensor<2x50x30xf32> {
      %w = arith.constant dense<0.0> : tensor<60x100xf32>
      %part = tensor.extract_slice %w[10, 0] [30, 100] [1, 1]
          : tensor<60x100xf32> to tensor<30x100xf32>
      %split = tensor.expand_shape %part [[0], [1, 2]] output_shape [30, 2, 50]
          : tensor<30x100xf32> into tensor<30x2x50xf32>
      %empty = tensor.empty() : tensor<2x50x30xf32>
      %moved = linalg.transpose ins(%split : tensor<30x2x50xf32>)
          outs(%empty : tensor<2x50x30xf32>) permutation = [1, 2, 0]
      return %moved : tensor<2x50x30xf32>
    }"""
    weights = np.arange(6000, dtype=np.float32).reshape(60, 100)
    [constant] = folded(text, weights).find(arith.ConstantOp)
    assert np.shares_memory(constant.value.array, weights)
    assert (constant.value.array == weights[10:40].reshape(30, 2, 50).transpose(1, 2, 0)).all()


def test_quantised_weights_do_not_grow_in_steps():
    text = """func.func @main() -> tensor<5000xf32> {
      %w = arith.constant dense<0> : tensor<5000xi8>
      %wider = arith.extsi %w : tensor<5000xi8> to tensor<5000xi16>
      %floats = arith.sitofp %wider : tensor<5000xi16> to tensor<5000xf32>
      return %floats : tensor<5000xf32>
    }"""
    module = folded(text, np.arange(5000).astype(np.int8))
    assert sum(op.value.array.nbytes for op in module.find(arith.ConstantOp)) <= 10_000


def test_a_division_by_zero_is_left_to_fail_at_run_time():
    text = """func.func @main() -> tensor<2xi32> {
      %a = arith.constant dense<[1, 0]> : tensor<2xi32>
      %0 = arith.divsi %a, %a : tensor<2xi32>
      return %0 : tensor<2xi32>
    }"""
    assert transform(text, Normalize(), Canonicalize(), FoldConstants()).find(arith.DivSIOp)

from pathlib import Path

import pytest
from support.mlir import cases, check
from support.values import check_and_compare

from tensmith.compiler.rewriting.normalize import Normalize
from tensmith.compiler.simplify.canonicalize import Canonicalize


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("canonicalize.mlir")))
def test_case(text):
    check_and_compare(text, Canonicalize())


def test_a_long_cascade_settles():
    steps = (f"%{n + 1} = arith.addi %{n}, %0 : tensor<4xi32>" for n in range(500))
    text = f"""// CHECK: arith.constant 501 : i32
    // CHECK-NOT: linalg.generic
    func.func @main() -> tensor<4xi32> {{
      %0 = arith.constant dense<1> : tensor<4xi32>
      {chr(10).join(steps)}
      return %500 : tensor<4xi32>
    }}"""
    check(text, Normalize(), Canonicalize())

import numpy as np
import pytest
from support.mlir import parse

import tensmith
from tensmith.compiler import interpreter

FILL_COLUMN = """!column = memref<2xi64, strided<[6], offset: 1>>
func.func @f(%m: memref<3x3xi64>) {
  %seven = arith.constant 7 : i64
  %column = memref.subview %m[0, 1] [2, 1] [2, 1] : memref<3x3xi64> to !column
  linalg.fill ins(%seven : i64) outs(%column : !column)
  return
}"""


def run(text, *arguments):
    return interpreter.run(parse(text), "f", arguments)


def test_a_view_writes_through():
    matrix = np.zeros((3, 3), int)
    run(FILL_COLUMN, matrix)
    assert matrix.tolist() == [[0, 7, 0], [0, 0, 0], [0, 7, 0]]


def test_read_only_memory_cannot_be_written():
    with pytest.raises(tensmith.RunError, match="read-only"):
        run(FILL_COLUMN, np.frombuffer(bytes(72), int).reshape(3, 3))


def test_fresh_memory_is_not_zero():
    text = """func.func @f() -> memref<2xf32> {
      %0 = memref.alloc() : memref<2xf32>
      return %0 : memref<2xf32>
    }"""
    assert np.isnan(run(text)[0]).all()


def test_a_loop_nest_sees_its_own_writes():
    text = """func.func @f(%m: memref<2x2xi64>) {
      linalg.transpose ins(%m : memref<2x2xi64>) outs(%m : memref<2x2xi64>) permutation = [1, 0]
      return
    }"""
    matrix = np.array([[1, 2], [3, 4]])
    run(text, matrix)
    assert matrix.tolist() == [[1, 3], [3, 4]]


def test_a_cast_must_tell_the_truth():
    text = """!any = memref<2xi64, strided<[?], offset: ?>>
    func.func @f(%m: !any) {
      %0 = memref.cast %m : !any to memref<2xi64>
      return
    }"""
    run(text, np.arange(2))
    with pytest.raises(tensmith.RunError, match=r"strides \(2,\)"):
        run(text, np.arange(4)[::2])

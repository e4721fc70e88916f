import numpy as np
import pytest
from support.mlir import parse

import tensmith
from tensmith.compiler import interpreter

RNG = np.random.default_rng(0)


def spelled(array):
    element = {"f": "f", "i": "i"}[array.dtype.kind] + str(8 * array.itemsize)
    return "tensor<" + "x".join([*map(str, array.shape), element]) + ">"


def generic(loops, maps, body, *arrays):
    """Upper-case loops are reductions. The last array is the output; elements are %a, %b, %c."""
    kinds = ", ".join('"reduction"' if loop.isupper() else '"parallel"' for loop in loops)
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({results})>" for results in maps)
    types = [spelled(array) for array in arrays]
    names = [f"%x{n}" for n in range(len(arrays))]
    elements = [type[:-1].replace("<", "x").split("x")[-1] for type in types]
    text = f"""func.func @f({", ".join(map("{}: {}".format, names, types))}) -> {types[-1]} {{
      %0 = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {types[-1]}) {{
      ^bb0({", ".join(map("%{}: {}".format, "abc", elements))}):
        {body}
        linalg.yield %r : {elements[-1]}
      }} -> {types[-1]}
      return %0 : {types[-1]}
    }}"""
    return interpreter.run(parse(text), "f", arrays)[0]


def test_strided_convolution():
    x, w, start = RNG.integers(-9, 9, (3, 11)), RNG.integers(-9, 9, (2, 3, 3)), np.ones((2, 4), int)
    body = "%p = arith.muli %a, %b : i64\n %r = arith.addi %c, %p : i64"
    result = generic("oiCK", ["C, i * 2 + K * 2", "o, C, K", "o, i"], body, x, w, start)
    expected = [[1 + (x[:, 2 * i : 2 * i + 5 : 2] * w[o]).sum() for i in range(4)] for o in (0, 1)]
    assert result.tolist() == expected


def test_maps_that_divide_and_run_backwards():
    x = np.arange(12).reshape(3, 4)
    body = "%r = arith.addi %a, %a : i64"
    result = generic("i", ["2 - i floordiv 4, i mod 4", "i"], body, x, np.zeros(12, int))
    assert result.tolist() == (2 * x[::-1].ravel()).tolist()


def test_a_reduction_whose_order_matters():
    body = "%two = arith.addi %b, %b : i64\n %r = arith.addi %two, %a : i64"
    bits = np.array([[1, 0, 1, 1], [0, 1, 1, 0]])
    assert generic("iK", ["i, K", "i"], body, bits, np.zeros(2, int)).tolist() == [11, 6]


def test_a_sum_of_halves_rounds_at_each_step():
    ones = np.ones(3000, np.float16)
    assert generic("K", ["K", ""], "%r = arith.addf %a, %b : f16", ones, ones[0] * 0) == 2048


def test_a_branch_not_taken_does_not_trap():
    body = """%zero = arith.constant 0 : i64
      %safe = arith.cmpi ne, %a, %zero : i64
      %r = scf.if %safe -> i64 {
        %q = arith.divsi %b, %a : i64
        scf.yield %q : i64
      } else {
        scf.yield %zero : i64
      }"""
    assert generic("i", ["i", "i"], body, np.array([2, 0]), np.array([8, 8])).tolist() == [4, 0]


def test_a_gather_out_of_range_fails():
    body = "%i = arith.index_cast %a : i64 to index\n %r = tensor.extract %x1[%i] : tensor<2xi64>"
    with pytest.raises(tensmith.RunError, match="index -1 is out of range for size 2"):
        generic("i", ["i", "i"], body, np.array([1, -1]), np.array([8, 9]))

"""Mutable globals: every update is right, and the plain ones take no memory of their own."""

import numpy as np
import pytest
from support.compiled import compile_verified
from support.decoders import counters
from support.mlir import parse

import tensmith

T = "tensor<4xf32>"
GLOBALS = f"""
    util.global private mutable @a = dense<[1.0, 2.0, 3.0, 4.0]> : {T}
    util.global private mutable @b : {T}
"""


def load(body, head=f"(%x: {T}) -> {T}", globals=GLOBALS):
    module = parse(f"{globals} func.func @main{head} {{ {body} }}".replace("$", T))
    return tensmith.load(compile_verified(module))


# Each has its code, what it makes of (x, a, b) as (result, a, b), and whether that is in place.
UPDATES = {
    "accumulated": (
        "%n = arith.addf %a, %x : $  util.global.store %n, @a : $  return %n : $",
        lambda x, a, b: (a + x, a + x, b),
        True,
    ),
    "set to an input": (
        "util.global.store %x, @b : $  %y = arith.negf %a : $  return %y : $",
        lambda x, a, b: (-a, a, x),
        True,
    ),
    "partly overwritten": (
        """%s = tensor.extract_slice %x[0] [2] [1] : $ to tensor<2xf32>
        %n = tensor.insert_slice %s into %a[1] [2] [1] : tensor<2xf32> into $
        util.global.store %n, @a : $  %y = arith.negf %n : $  return %y : $""",
        lambda x, a, b: (-(n := np.array([a[0], *x[:2], a[3]])), n, b),
        True,
    ),
    "stored twice": (
        """util.global.store %x, @a : $  %c = util.global.load @a : $
        %n = arith.mulf %c, %c : $  util.global.store %n, @a : $  return %c : $""",
        lambda x, a, b: (x, x * x, b),
        True,
    ),
    "the old value is returned": (
        "%n = arith.addf %a, %x : $  util.global.store %n, @a : $  return %a : $",
        lambda x, a, b: (a, a + x, b),
        False,
    ),
    "swapped": (
        "util.global.store %a, @b : $  util.global.store %b, @a : $  return %a : $",
        lambda x, a, b: (a, b, a),
        False,
    ),
    "one value in both": (
        """%n = arith.addf %a, %b : $  %m = arith.addf %n, %x : $
        util.global.store %m, @a : $  util.global.store %m, @b : $  return %n : $""",
        lambda x, a, b: (a + b, a + b + x, a + b + x),
        False,
    ),
    "only read, and used as a destination": (
        """%c = arith.constant 0 : index  %v = arith.constant 9.0 : f32
        %y = tensor.insert %v into %a[%c] : $  util.global.store %y, @b : $
        util.global.store %a, @a : $  return %y : $""",
        lambda x, a, b: (y := np.array([9, *a[1:]]), a, y),
        False,
    ),
    "shifted": (
        """%s = tensor.extract_slice %a[0] [3] [1] : $ to tensor<3xf32>
        %t = tensor.extract_slice %x[0] [1] [1] : $ to tensor<1xf32>
        %n = tensor.concat dim(0) %t, %s : (tensor<1xf32>, tensor<3xf32>) -> $
        util.global.store %n, @a : $  return %n : $""",
        lambda x, a, b: (n := np.array([x[0], *a[:3]]), n, b),
        False,
    ),
    "in a loop": (
        """%0 = arith.constant 0 : index  %1 = arith.constant 1 : index
        %3 = arith.constant 3 : index
        scf.for %i = %0 to %3 step %1 {
          %c = util.global.load @a : $  %n = arith.addf %c, %x : $  util.global.store %n, @a : $
        }
        return %a : $""",
        lambda x, a, b: (a, a + 3 * x, b),
        False,
    ),
}


@pytest.mark.parametrize(("code", "update", "is_in_place"), UPDATES.values(), ids=UPDATES)
def test_updates(code, update, is_in_place):
    model = load(f"%a = util.global.load @a : $  %b = util.global.load @b : $  {code}")
    for _ in range(2):
        a, b = np.arange(1.0, 5), np.zeros(4)
        for step in range(3):
            x, before = np.arange(4, dtype=np.float32) * 3 + step, counters(model)
            expected, a, b = update(x, a, b)
            np.testing.assert_array_equal(model(x), expected)
            held = model.functions["main"].state.arrays()
            assert (held.get("a", a).tolist(), held["b"].tolist()) == (a.tolist(), b.tolist())
        assert not is_in_place or counters(model).buffers_allocated == before.buffers_allocated
        model.reset()


def test_a_position_in_a_global_keys_no_recording():
    model = load(
        """%log = util.global.load @log : tensor<600xf32>  %n = util.global.load @n : index
        %new = tensor.insert_slice %x into %log[%n] [1] [1] : tensor<1xf32> into tensor<600xf32>
        %one = arith.constant 1 : index  %m = arith.addi %n, %one : index
        util.global.store %new, @log : tensor<600xf32>  util.global.store %m, @n : index
        %live = tensor.extract_slice %new[0] [%m] [1] : tensor<600xf32> to tensor<?xf32>
        %y = arith.negf %live : tensor<?xf32>  return %y : tensor<?xf32>""",
        "(%x: tensor<1xf32>) -> tensor<?xf32>",
        """util.global private mutable @log : tensor<600xf32>
        util.global private mutable @n = 0 : index""",
    )
    for n in range(600):
        np.testing.assert_array_equal(model([n]), -np.arange(n + 1))
    assert counters(model).command_buffers_recorded <= 3
    with pytest.raises(tensmith.RunError, match="out of range"):
        model([0])


def test_an_input_that_a_later_batch_refuses_leaves_the_state():
    model = load(
        """%a = util.global.load @a : $  %n = arith.addf %a, %a : $  util.global.store %n, @a : $
        %0 = arith.constant 0 : index  %first = tensor.extract %n[%0] : $
        %size = tensor.dim %x, %0 : tensor<?xf32>  %ok = arith.cmpi ne, %size, %0 : index
        cf.assert %ok, "x is empty" {tensmith.input_error}
        return %first : f32""",
        "(%x: tensor<?xf32>) -> f32",
    )
    with pytest.raises(tensmith.InputError, match="x is empty"):
        model(np.zeros(0, np.float32))
    assert model([1]) == 2

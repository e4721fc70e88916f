"""Errors about sizes give the numbers of the call, or else sizes as a person writes them."""

import re

import numpy as np
import pytest
import torch
from support import mlir
from support.compiled import compile_verified
from support.onnx_models import compiled, imported, interpreted, normal, parse

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends.builder.messages import describe
from tensmith.compiler.frontends.mlir import import_module
from tensmith.compiler.ir import expr


def one_layer(node):
    """The node gets a quarter of `x`'s 100 columns, and `y` with its 26."""
    return parse(
        f"""(float[1, 1, h] x, float[1, 1, w] y, int64[1] k) => (z) {{
            half = MaxPool<kernel_shape = [1], strides = [2]>(x)
            a = MaxPool<kernel_shape = [1], strides = [2]>(half)
            column = Transpose<perm = [0, 2, 1]>(y)
            z = {node}
        }}""",
        pairs=[-1, 2],
        last=[2],
        far=30,
        kernel=normal(1, 1, 27),
    )


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(a, y)", "z: cannot broadcast a size of 25 with one of 26"),
        ("Concat<axis = 1>(a, y)", "axis 2 in a concatenation must be equal, but are 25 and 26"),
        (
            "MatMul(a, column)",
            "z: the sizes that a product sums over must be equal, but are 25 and",
        ),
        ("Reshape(a, pairs)", "z: cannot reshape float32[1, 1, 25] to float32[-1, 2]"),
        ("Squeeze(a, last)", "z: axis 2 of float32[1, 1, 25] must have size 1"),
        ("Gather<axis = 2>(a, far)", "z: the index 30 is out of range for a size of 25"),
        ("TopK(a, k)", "z: k is 40, which is more than axis 2 of float32[1, 1, 25] holds"),
        ("Expand(a, k)", "z: cannot broadcast a size of 25 with one of 40"),
        ("Conv(a, kernel)", "x: the size 'h' must be at least 105, for the layer z, but is 100"),
    ],
)
def test_a_call_is_refused_with_its_own_sizes(node, message):
    for run in (interpreted, compiled):
        with pytest.raises(tensmith.Error, match=re.escape(message)):
            run(one_layer(node), normal(1, 1, 100), normal(1, 1, 26), np.int64([40]))


def test_each_failure_has_its_own_numbers():
    with tensmith.load(compile_verified(imported(one_layer("Add(a, y)")))) as model:
        for width in (26, 27):
            with pytest.raises(tensmith.InputError, match=f"25 with one of {width}"):
                model(normal(1, 1, 100), normal(1, 1, width), [0])
        assert model(normal(1, 1, 100), normal(1, 1, 25), [0]).shape == (1, 1, 25)


@pytest.mark.parametrize("op", ["arith.addf", "stablehlo.add"])
def test_mlir_gives_the_layer_and_the_sizes(op):
    module = import_module(
        mlir.parse(f"""func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {{
          %z = {op} %x, %y : tensor<?xf32> loc("skip")
          return %z : tensor<?xf32>
        }}""")
    )
    with pytest.raises(tensmith.InputError, match=r"skip.*25 and 26"):
        interpreter.run(module, "main", [normal(25), normal(26)])
    with pytest.raises(tensmith.InputError, match=r"skip.*25 and 26"):
        tensmith.load(compile_verified(module))(normal(25), normal(26))


def test_pytorchs_assumptions_give_the_input_and_its_sizes():
    class Pairs(torch.nn.Module):
        def forward(self, x, y):
            return (x if x.shape[0] % 3 else -x).sum() + y.sum()

    n = torch.export.Dim("n", min=4, max=50)
    exported = torch.export.export(
        Pairs(),
        (torch.ones(4), torch.ones(8)),
        dynamic_shapes=({0: n}, {0: 2 * n}),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    refusals = {
        (5, 11): "axis 0 of input 'y' must have the size 10, but has 11",
        (70, 140): "axis 0 of input 'x' must be at most 50, but is 70",
        (6, 12): "axis 0 of input 'x' is 6",
    }
    with tensmith.load(tensmith.compile(exported)) as model:
        for lengths, message in refusals.items():
            with pytest.raises(tensmith.InputError, match=re.escape(message)):
                model(*map(normal, lengths))
    program = tensmith.compile(Pairs(), (torch.ones(4), torch.ones(8)), shapes={"x": ("n",)})
    with pytest.raises(tensmith.InputError, match=re.escape("but x.shape[0] is 6")):
        tensmith.load(program)(normal(6), normal(8))


def test_formulas_read_as_a_person_writes_them():
    h, w = expr.var("'h'", 0), expr.var("'x'.shape[1]", 0)
    assert describe((h + 1) // 2) == "(h + 1) // 2"
    assert describe(h // 2 + w // 3) == "(h // 2) + (x.shape[1] // 3)"
    assert describe(h + expr.var("%0")) == "a number computed at run time"

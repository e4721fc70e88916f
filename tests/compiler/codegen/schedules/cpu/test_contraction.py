import math

import ml_dtypes
import numpy as np
import pytest
from support.compiled import compile_verified, run_compiled
from support.mlir import parse
from support.models import assert_matches, build, check_model, normal, weights

import tensmith
from tensmith import hal
from tensmith.compiler import interpreter
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.formats.bytecode import Opcode
from tensmith.hal.drivers.dylib import features
from tensmith.hal.drivers.dylib.device import DylibDevice
from tensmith.runtime.resources import Resources


def layer(depth, columns, activation=tb.relu):
    return lambda x: activation(x @ weights(depth, columns) + weights(columns))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 300, 1000), (5, 3, 2), (13, 70, 83), (200, 16, 24), (101, 2500, 130), (7, 4099, 65)],
)
def test_matmul_with_every_kind_of_remainder(rows, depth, columns, target):
    check_model(layer(depth, columns), normal(rows, depth), target=target)


def test_a_short_sum_keeps_its_order_when_it_is_cut_for_the_cache(target):
    x, w = np.ones((13, 2048), np.float32), normal(2048, 160)
    [y] = run_compiled(build(lambda x, w: x @ w, x, w), x, w, targets=target)
    np.testing.assert_array_equal(y[0], np.cumsum(w, 0)[-1])


def test_a_long_epilogue_runs_in_a_loop(target):
    check_model(layer(40, 70, tb.gelu), normal(9, 40), target=target)


@pytest.mark.parametrize("depth", [24, 2600])
def test_dynamic_rows(depth):
    others = [[normal(2, rows, depth)] for rows in (0, 1, 2, 7, 150)]
    check_model(layer(depth, 130), normal(2, 3, depth), dims={3: "rows"}, also=others)


def test_few_rows_take_few_workgroups(monkeypatch):
    grids, original = [], Resources.record

    def record(resources, steps):
        grids.extend(math.prod(step[-1]) for step in steps if step[0] == Opcode.DISPATCH)
        return original(resources, steps)

    # Any other class of device is reached through Python, where its grids can be seen.
    device = type("Spied", (DylibDevice,), {})(hal.get_driver("dylib").list_devices()[0])
    monkeypatch.setattr(hal, "create_device", lambda *_, **__: device)
    monkeypatch.setattr(Resources, "record", record)
    module = build(layer(64, 250), normal(3, 64), dims={3: "rows"})
    expected = {rows: interpreter.run(module, "main", [normal(rows, 64)]) for rows in (1, 20, 70)}
    model = tensmith.load(compile_verified(module))
    for rows, wanted in expected.items():
        assert_matches(model(normal(rows, 64)), wanted, 1e-4)
    assert grids[:2] == [1, 2] and grids[2] > 2


def test_all_sizes_dynamic(target):
    others = [[normal(m, k), normal(k, n)] for m, k, n in [(1, 1, 1), (9, 0, 4), (30, 41, 150)]]
    dims = {3: "m", 4: "k", 5: "n"}
    check_model(tb.matmul, normal(3, 4), normal(4, 5), dims=dims, also=others, target=target)


@pytest.mark.parametrize(
    "model",
    [
        lambda a, b: a @ tb.transpose(b, (0, 2, 1)),
        lambda a, b: tb.transpose(a, (0, 2, 1)) @ b,
        lambda a, b: weights(20, 9) @ a + 1,
        lambda a, b: tb.einsum("bik,cjk->jbci", a, b),
        lambda a, b: tb.transpose(a @ weights(3, 18, 21), (2, 0, 1)),
    ],
)
def test_operands_and_results_in_any_order(model):
    check_model(model, normal(3, 9, 18), normal(3, 9, 18) + 1)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float64, 1e-13), (np.float16, 2e-3), (ml_dtypes.bfloat16, 2e-2), (np.int64, 0)],
)
def test_other_types(dtype, tolerance):
    a, b = ((normal(*shape) * 3).astype(dtype) for shape in [(7, 33), (33, 21)])
    check_model(lambda x: x @ tb.constant(b), a, tolerance=tolerance)


@pytest.mark.parametrize("signs", [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8)])
@pytest.mark.parametrize("depth", [64, 30])
def test_products_of_bytes_never_saturate(signs, depth, target):
    rng = np.random.default_rng(0)
    a, b = (
        rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max, 3], shape).astype(dtype)
        for dtype, shape in zip(signs, [(9, depth), (depth, 37)], strict=True)
    )
    int32 = np.dtype(np.int32)
    check_model(lambda x: tb.matmul(x, tb.constant(b), int32), a, target=target)


@pytest.mark.parametrize(
    ("filter", "slide", "groups"),
    [
        ((20, 3, 7, 7), tb.Slide(7, 2, 1, 3, 3), 1),
        ((17, 8, 3, 3), tb.Slide(3, 1, 2, 0, 2), 1),
        ((36, 4, 3, 3), tb.Slide(3, 1, 1, 1, 1), 2),
        ((70, 400, 3, 3), tb.Slide(3, 2, 1, 1, 1), 1),
    ],
)
def test_convolutions(filter, slide, groups):
    def model(x):
        return tb.relu(tb.conv(x, weights(*filter), [slide, slide], groups))

    channels = filter[1] * groups
    check_model(model, normal(2, channels, 13, 11))
    others = [[normal(1, channels, 9, 16)]]
    check_model(model, normal(2, channels, 13, 11), dims={2: "n", 13: "h", 11: "w"}, also=others)


def test_a_lesser_variant_works_on_the_leaders_grid_and_weights(monkeypatch):
    lesser = parse_target("cpu:x86-64-v2")
    if not set(lesser.features) <= set(features.host_features()):
        pytest.skip("needs an x86-64 machine")

    def model(x):
        y = layer(1500, 100)(x)
        return tb.softmax(tb.attention(y, y, y, None, 0.01), -1)

    x = normal(1, 107, 1500)
    module = build(model, x)
    program = compile_verified(module, [lesser.name, "cpu:x86-64-v4"])
    monkeypatch.setattr(features, "host_features", lambda: lesser.features)
    assert_matches(tensmith.load(program)(x), interpreter.run(module, "main", [x]), 1e-4)


@pytest.mark.parametrize("columns", [256, 300])
def test_large_weights_that_arrive_as_inputs(columns):
    check_model(tb.matmul, normal(2, 50, 260), normal(2, 260, columns))


@pytest.mark.parametrize(("extension", "true"), [("extsi", -1), ("extui", 1)])
def test_products_with_truth_values(extension, true):
    module = parse(f"""
        func.func @main(%a: tensor<3xi32>, %b: tensor<3x5xi1>, %c: tensor<5xi32>)
            -> tensor<5xi32> {{
          %r = linalg.generic {{
              indexing_maps = [affine_map<(n, k) -> (k)>, affine_map<(n, k) -> (k, n)>,
                               affine_map<(n, k) -> (n)>],
              iterator_types = ["parallel", "reduction"]}}
              ins(%a, %b : tensor<3xi32>, tensor<3x5xi1>) outs(%c : tensor<5xi32>) {{
          ^bb0(%x: i32, %y: i1, %total: i32):
            %wide = arith.{extension} %y : i1 to i32
            %product = arith.muli %x, %wide : i32
            %sum = arith.addi %total, %product : i32
            linalg.yield %sum : i32
          }} -> tensor<5xi32>
          return %r : tensor<5xi32>
        }}""")
    a, b = np.int32([1, 2, 4]), normal(3, 5) > 0
    [result] = run_compiled(module, a, b, np.zeros(5, np.int32))
    np.testing.assert_array_equal(result, a @ b * true)


def test_leftover_tiles_round_as_whole_ones_do(target):
    a, b = np.ones((43, 200), np.float32), np.full((200, 70), 0.4, np.float32)
    [product] = run_compiled(build(tb.matmul, a, b), a, b, targets=target)
    assert len(np.unique(product)) == 1

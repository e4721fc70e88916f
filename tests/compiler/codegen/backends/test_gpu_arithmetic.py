"""Every scalar op on awkward values, against the interpreter."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.gpu import load

from tensmith.compiler import interpreter
from tensmith.compiler.codegen.backends import spirv
from tensmith.compiler.dialects import arith, func, linalg, math, tensor
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import AffineMap, Builder, TensorType, types

pytestmark = pytest.mark.usefixtures("each_gpu")

INTEGER_OPS = [
    *(arith.AddIOp, arith.SubIOp, arith.MulIOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp),
    *(arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp),
    *(arith.MinSIOp, arith.MaxSIOp, arith.MinUIOp, arith.MaxUIOp),
]
DIVISIONS = [
    *(arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp),
    *(arith.FloorDivSIOp, arith.CeilDivSIOp),
]
EXACT_BINARY = [
    *(arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.DivFOp, arith.RemFOp, math.CopySignOp),
    *(arith.MinimumFOp, arith.MaximumFOp, arith.MinNumFOp, arith.MaxNumFOp),
]
EXACT_UNARY = [
    *(arith.NegFOp, math.AbsFOp, math.SqrtOp),
    *(math.FloorOp, math.CeilOp, math.TruncOp, math.RoundOp, math.RoundEvenOp),
]
FUNCTIONS = [math.ExpOp, math.LogOp, math.TanhOp, math.ErfOp, math.SinOp, math.AtanOp, math.RsqrtOp]
FLOATS = [0, -0.0, 1, -1, 0.5, 2.5, -3.5, 3, 6, 49, 0.1, 1e-3, 127.5, -300, np.inf, -np.inf, np.nan]


def pairs(values, dtype):
    return [
        np.array(side).astype(dtype)
        for side in zip(*itertools.product(values, repeat=2), strict=True)
    ]


def results(formula, *arrays):
    """The device's and the interpreter's, for each of the values that `formula` gives."""
    tensors = [TensorType(x.shape, types.element_for(x.dtype)) for x in arrays]
    function = func.FuncOp("main", tensors, [])
    builder, inputs = Builder(function.body), function.body.arguments
    scratch = func.FuncOp("scratch", [type.element for type in tensors], [])
    kinds = formula(*(Scalar(Builder(scratch.body), x) for x in scratch.body.arguments))
    outputs = [builder.emit(tensor.EmptyOp(arrays[0].shape, x.element)) for x in kinds]
    op = linalg.GenericOp(inputs, outputs, [AffineMap.identity(1)] * len([*inputs, *outputs]), ())
    with builder.inside(op.body) as elements:
        values = formula(*(Scalar(builder, x) for x in elements[: len(inputs)]))
        builder.insert(linalg.YieldOp([x.value for x in values]))
    builder.insert(func.ReturnOp(builder.insert(op).results))
    function.update_type()
    module = ModuleOp()
    module.body.insert(function)
    with load(module) as model:
        return zip(model(*arrays), interpreter.run(module, "main", arrays), strict=True)


def assert_exact(formula, *arrays, signs=False):
    for number, (actual, expected) in enumerate(results(formula, *arrays)):
        if expected.dtype.kind not in "biu":
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(actual, expected, f"result {number}")
        if signs:
            zeros = (np.signbit(x[expected == 0]) for x in (actual, expected))
            np.testing.assert_array_equal(*zeros, f"the zeros of result {number}")


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integers(dtype):
    def formula(a, b):
        divisor = (b.equals(0) | b.equals(-1)).select(-7, b)
        unsigned = a.to(a.element, unsigned=True)
        return [
            *(a.apply(op, b) for op in INTEGER_OPS),
            *(a.apply(op, divisor) for op in DIVISIONS),
            *(a.apply(op) for op in (math.AbsIOp, math.CtPopOp, math.CtlzOp, math.CttzOp)),
            *(a.apply(lambda x, y, p=p: arith.CmpIOp(p, x, y), b) for p in arith.CmpIOp.PREDICATES),
            *(x.to(type) for x in (a, unsigned) for type in (types.i8, types.i64, types.f64)),
        ]

    limits = np.iinfo(dtype)
    assert_exact(formula, *pairs([0, 1, -1, 4, -9, 7, 40, limits.min, limits.max], dtype))


@pytest.mark.parametrize("unsigned", [False, True])
def test_widened_integers_against_constants(unsigned):
    def formula(a):
        x = a.to(a.element, unsigned).to(types.i64)
        tests = [test for n in (0, -1, 2**31, 2**32) for test in (x < n, x > n, x.equals(n))]
        return [*tests, (x < 0).select(x + 4, x).to(types.i64, unsigned=True) < 4]

    assert_exact(formula, np.int32([0, 1, -1, -4, -5, 2**31 - 1, -(2**31)]))


def test_truths():
    def formula(a, b):
        ordered = (arith.CmpIOp(predicate, a.value, b.value) for predicate in ("slt", "ult", "eq"))
        return [
            *(a & b, a | b, a ^ b, a.minimum(b), a.to(types.f32), a.to(types.i64)),
            *(Scalar(a.builder, a.builder.emit(op)) for op in ordered),
        ]

    assert_exact(formula, *pairs([False, True], np.bool_))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_floats_that_are_rounded_correctly(dtype):
    def formula(a, b):
        return [
            *(a.apply(op, b) for op in EXACT_BINARY),
            *(a.apply(op) for op in EXACT_UNARY),
            *(a.apply(lambda x, y, p=p: arith.CmpFOp(p, x, y), b) for p in arith.CmpFOp.PREDICATES),
            *(a.to(type) for type in (types.f16, types.f64, types.i8, types.i32, types.i64)),
            *(a.maximum(1), a.like(1).minimum(a), a * b - a * b, a * 0.1 + b, a + 1e4 - 1e4),
        ]

    assert_exact(formula, *pairs(FLOATS, dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_no_algebra_hides_a_nan_or_the_sign_of_a_zero(dtype):
    def formula(a, b):
        constants = [*map(a.like, (0, -0.0, np.inf, np.nan))]
        always = a.bitcast(types.IntegerType(a.element.width)) * 0  # known only by folding
        constants += [always.to(a.element), 1 - always.equals(0).to(a.element)]
        operators = arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.DivFOp
        return [
            *(x.apply(op, y) for c in constants for op in operators for x, y in ((a, c), (c, a))),
            *(a - a, a / a, a + -a, -a + a, a * b - b * a, (a + b) - b, a * b / b, -(a - b)),
            *(a.equals(a), a.differs(a), a >= a, a <= np.inf, a >= -np.inf, ~(a < b), a - b > 0),
            *(abs(a) >= 0, a * a >= 0, (a < b).select(a, b), (a > b).select(a, b)),
            *(a.maximum(b), a.minimum(b), a.maximum(-np.inf), a.minimum(np.nan)),
            *(a * (b > 0).to(a.element), a.apply(math.FmaOp, 0, b), a.maximum(0.5).minimum(1)),
        ]

    assert_exact(formula, *pairs([0, -0.0, 1, -2, np.inf, -np.inf, np.nan], dtype), signs=True)


def f16_ties():
    """Each f32 that lies halfway between two f16, and its neighbours."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    near = [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e10, np.inf, np.nan]]
    return np.concatenate([*near, -ties], dtype=np.float32)


@pytest.mark.parametrize("is_native", [False, True])
def test_f16_is_rounded_to_nearest_even(is_native, monkeypatch):
    def expand(kernel, expand=spirv.expand):
        kernel.native_f16 = True  # as beside matrix units
        expand(kernel)

    if is_native:
        monkeypatch.setattr(spirv, "expand", expand)
    assert_exact(lambda a: [a.to(types.f16), a < 0], f16_ties(), signs=True)


def awkward_doubles(random, count):
    """Of every exponent, with many ties, near-cancellations and subnormal results."""
    tails = random.integers(0, 53, count, np.uint64)
    bits = random.integers(0, 2**64, count, np.uint64) >> tails << tails
    any_size = np.where(random.random(count) < 0.1, bits & np.uint64(2**63 + 2**53 - 1), bits)
    near_one = np.ldexp(np.frexp(bits.view(np.float64))[0], random.integers(-30, 66, count))
    return np.where(random.random(count) < 0.5, any_size.view(np.float64), near_one)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_f64_is_exact_on_a_device_without_it(monkeypatch):
    def formula(a, b, single, whole):
        return [
            *(a.apply(op, b) for op in EXACT_BINARY if op is not arith.RemFOp),
            *(a.apply(op) for op in EXACT_UNARY),
            *(a.apply(lambda x, y, p=p: arith.CmpFOp(p, x, y), b) for p in arith.CmpFOp.PREDICATES),
            *(a.to(type) for type in (types.f16, types.f32, types.i8, types.i32, types.i64)),
            *(x.to(types.f64) for x in (single, whole, whole.to(types.i8), whole < 0)),
            *(a.to(types.i64, unsigned=True), whole.to(types.i64, unsigned=True).to(types.f64)),
        ]

    monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", "shaderFloat64")
    random, limits = np.random.default_rng(0), np.finfo(np.float64)
    edges = pairs([*FLOATS, limits.max, limits.tiny, limits.smallest_subnormal], np.float64)
    a, b = (np.append(side, awkward_doubles(random, 20_001)) for side in edges)
    b[-2000:] = -np.nextafter(a[-2000:], b[-2000:])
    single = random.integers(0, 2**32, a.size, np.uint32).view(np.float32)
    whole = random.integers(-(2**63), 2**63, a.size) >> random.integers(0, 64, a.size)
    assert_exact(formula, a, b, single, whole)


def test_whole_quotients_and_roots_are_exact():
    a, b = pairs(range(1, 200), np.float32)
    (quotients, _), (roots, _) = results(lambda x, y: [x * y / y, (x * x).apply(math.SqrtOp)], a, b)
    assert quotients.tolist() == roots.tolist() == a.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions(dtype):
    def formula(a, b):
        return [*(a.apply(op) for op in FUNCTIONS), a.apply(math.PowFOp, b)]

    limits = np.finfo(dtype)  # GPUs may flush subnormal numbers to zero.
    for actual, expected in results(formula, *pairs(FLOATS, dtype)):
        np.testing.assert_allclose(actual, expected, rtol=8 * limits.eps, atol=limits.tiny)

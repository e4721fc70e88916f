import re

import ml_dtypes
import numpy as np
import pytest
from support.programs import copier, tensor

import tensmith

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def through(dtype, value):
    return tensmith.load(copier(tensor("x", dtype, *[None] * np.ndim(value))))(value)


@pytest.fixture(scope="module")
def pair():
    ids, mask = tensor("ids", "int64", "batch", 3), tensor("self", "float32", "batch")
    return tensmith.load(copier(ids, mask))


class OnlyDlpack:
    def __dlpack__(self, **options):
        return MATRIX.__dlpack__(**options)

    def __dlpack_device__(self):
        return MATRIX.__dlpack_device__()


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return MATRIX


VARIANTS = {
    "transposed": np.ascontiguousarray(MATRIX.T).T,
    "strided": np.repeat(MATRIX, 2, axis=1)[:, ::2],
    "reversed": MATRIX[::-1].copy()[::-1],
    "misaligned": np.frombuffer(b"." + MATRIX.tobytes(), np.float32, offset=1).reshape(2, 3),
    "read-only": np.frombuffer(MATRIX.tobytes(), np.float32).reshape(2, 3),
    "big-endian": MATRIX.astype(">f4"),
    "subclass": np.ma.array(MATRIX),
    "list": MATRIX.tolist(),
    "memoryview": memoryview(MATRIX),
    "dlpack": OnlyDlpack(),
    "array protocol": OnlyArray(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_form_of_an_array_is_as_good_as_its_contiguous_copy(variant):
    model = tensmith.load(copier(tensor("x", "float32", 2, 3)))
    for _ in range(2):
        result = model(VARIANTS[variant])
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, MATRIX, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", np.array([-(2**31), 7], np.int32)),
        ("int64", np.array([True, False])),
        ("float32", np.array([255], np.uint8)),
        ("float32", np.array([np.nan, np.inf, 0.1], np.float16)),
        ("float32", np.array([1.5], ml_dtypes.bfloat16)),
        ("float32", [0.1, np.nan, -np.inf]),
        ("float32", [1, 2]),
        ("float32", 2.5),
        ("bfloat16", [1.0, 0.3]),
        ("bfloat16", np.array([1.5], ml_dtypes.bfloat16)),
        ("int8", [-128, 127]),
        ("int32", [2.0]),
        ("int32", []),
        ("uint64", [2**64 - 1]),
        ("bool", [0, 1]),
    ],
)
def test_lossless_differences_are_accepted(dtype, value):
    result = through(dtype, value)
    assert result.dtype.name == dtype
    assert result.tobytes() == np.asarray(value).astype(result.dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "cause"),
    [
        ("float32", np.zeros(2), 'got float64[2]; the conversion can lose values, so make it '
         'yourself with .astype("float32")'),
        ("int32", np.zeros(2, np.int64), '.astype("int32")'),
        ("int64", np.zeros(2, np.float32), '.astype("int64")'),
        ("uint8", np.zeros(2, np.int8), '.astype("uint8")'),
        ("bfloat16", np.array([1.001], np.float16), "bfloat16"),
        ("float64", np.array([2**53 + 1]), f"the value {2**53 + 1}, which float64 cannot hold"),
        ("int64", [1.5], "the value 1.5, which int64 cannot hold"),
        ("int64", [np.nan], "the value nan"),
        ("int64", [2**63], f"the value {2**63}"),
        ("uint64", [-1], "the value -1"),
        ("int8", [128], "the value 128"),
        ("bool", [2], "the value 2"),
        ("float16", [1e6], "the value 1000000.0"),
        ("float32", [1j], "complex128"),
        ("float32", None, "got NoneType"),
        ("float32", "1.0", "got str"),
        ("float32", ["a"], "got list of str"),
    ],
)  # fmt: skip
def test_lossy_differences_are_refused(dtype, value, cause):
    with pytest.raises(tensmith.InputError, match=f"input 'x': expected .*{re.escape(cause)}"):
        through(dtype, value)


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint64", [2**63 + 1, 1]), ("int64", [2**53 + 1, 1.0])]
)
def test_large_python_integers_are_not_rounded(dtype, value):
    assert through(dtype, value).tolist() == value


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    weights = torch.tensor([1.5, -2], requires_grad=True)
    negated = torch.tensor([-1.5j, 2j]).conj().imag
    model = tensmith.load(copier(tensor("x", "float32", 2)))
    for value in (weights, weights.bfloat16(), negated):
        assert model(value).tolist() == [1.5, -2]


def test_by_position_by_name_and_mixed(pair):
    ids, mask = np.array([[1, 2, 3]]), np.array([0.5], np.float32)
    for results in (pair(ids, mask), pair(self=mask, ids=ids), pair(ids, self=mask)):
        assert type(results) is tuple
        assert [each.tolist() for each in results] == [[[1, 2, 3]], [0.5]]


IDS = [[1, 2, 3]]


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        (
            [IDS],
            {},
            "missing input 'self': expected 2, got 1; the model takes (ids: int64[batch, 3]",
        ),
        ([IDS, [1], [1]], {}, "too many inputs: expected 2, got 3"),
        ([IDS], {"mask": [1]}, "unknown input 'mask'"),
        ([IDS, [1]], {"ids": IDS}, "input 'ids' is given by position and by name"),
        ([{"ids": IDS}], {}, "model(**inputs)"),
        ([IDS[0], [1]], {}, "input 'ids': expected int64[batch, 3], got int64[3]: its rank is 1"),
        ([[[1, 2]], [1]], {}, "got int64[1, 2]: axis 1 is 2, not 3"),
        ([[[1, 2], [1]], [1]], {}, "got a list that is no array"),
        ([IDS * 5, [1, 2]], {}, "'batch' is 5 in input 'ids' (axis 0), but 2 in input 'self'"),
    ],
)
def test_arguments_that_do_not_fit(pair, positional, named, message):
    pair(IDS, [1])
    with pytest.raises(tensmith.InputError, match=re.escape(message)):
        pair(*positional, **named)


def test_one_array_for_two_inputs_does_not_mislead_later_calls():
    model = tensmith.load(copier(tensor("a", "float32", 2, 3), tensor("b", "float32", 2, 3)))
    model(MATRIX, MATRIX)
    first, second = model(MATRIX, MATRIX + 1)
    np.testing.assert_array_equal([first, second], [MATRIX, MATRIX + 1])

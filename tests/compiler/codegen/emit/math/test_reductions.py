import numpy as np
import pytest
from support.kernels import kernel, load

from tensmith.compiler.dialects import memref, tsm, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import VectorType, types


def reduce_rows(kind, rows):
    element, lanes = types.element_for(rows.dtype), rows.shape[1]
    with kernel([element, element]) as (function, builder, (source, output)):
        row = Scalar(builder, builder.emit(tsm.WorkgroupIdOp(0)))
        load_row = vector.LoadOp(source, [(row * lanes).value], VectorType((lanes,), element))
        total = builder.emit(vector.ReductionOp(kind, builder.emit(load_row)))
        builder.insert(memref.StoreOp(total, output, [row.value]))
    output = np.zeros(len(rows), rows.dtype)
    load(function)([rows, output], grid=(len(rows), 1, 1))
    return output


@pytest.mark.parametrize("lanes", [1, 7, 16])
@pytest.mark.parametrize(
    ("kind", "dtype", "reference"),
    [
        ("add", np.float32, np.add),
        ("add", np.float16, np.add),
        ("mul", np.float64, np.multiply),
        ("minsi", np.int32, np.minimum),
        ("xor", np.bool_, np.logical_xor),
    ],
)
def test_every_lane_counts_once(kind, dtype, reference, lanes):
    rows = np.random.default_rng(0).integers(-3, 9, (20, lanes)).astype(dtype)
    np.testing.assert_array_equal(reduce_rows(kind, rows), reference.reduce(rows, axis=1))


@pytest.mark.parametrize(("kind", "expected"), [("maximumf", np.nan), ("minnumf", 1)])
def test_nan_in_any_lane(kind, expected):
    rows = np.where(np.eye(17), np.nan, 1).astype(np.float32)
    np.testing.assert_array_equal(reduce_rows(kind, rows), np.full(17, expected))

"""What can be known of PTX without a GPU. The tests of the schedules run it, where there is one."""

import re

import ml_dtypes
import numpy as np
import pytest
from support.compiled import compile_verified
from support.models import build, normal, weights
from support.ptx import assembled

from tensmith.compiler.frontends import builder as tb
from tensmith.formats.ptx import read_header


def modules(model, *arrays, dims=None, **options):
    """The text of each variant."""
    found = assembled(compile_verified(build(model, *arrays, dims=dims), "cuda", **options))
    return {name: "".join(kernel.code for kernel in kernels) for name, kernels in found.items()}


def test_later_cards_can_take_the_second_variant():
    found = assembled(compile_verified(build(lambda x: x + 1, normal(3)), "cuda"))
    assert list(found) == ["cuda:sm_90a", "cuda:sm_80", "cuda:sm_75"]
    headers = [read_header(kernel) for [kernel] in found.values()]
    assert [header.is_exact for header in headers] == [True, False, False]
    for [kernel] in found.values():
        assert kernel.starts_early == ("griddepcontrol.wait" in kernel.code)


def test_arithmetic_rounds_as_on_a_cpu_and_calls_nothing():
    def model(x, y):
        return tb.sqrt(x * y + x) / tb.exp(y) + tb.sin(abs(x))

    for code in modules(model, normal(5), normal(5)).values():
        assert "div.rn.f32" in code
        assert "sqrt.rn.f32" in code
        assert not re.search(r"\.ftz|\.approx|\bcall\b|\b(add|sub|mul|abs)\.f32", code)


@pytest.mark.parametrize(("start", "is_wide"), [(4, True), (1, False)])
def test_only_aligned_vectors_are_loaded_at_once(start, is_wide):
    x = normal(300, 260)
    for code in modules(lambda x: -x[:, start : start + 256], x).values():
        assert bool(re.search(r"ld\.global\.v[24]", code)) == is_wide
        assert re.search(r"st\.global\.v(4\.b32|2\.b64)", code)


@pytest.mark.parametrize(
    ("dtype", "precision", "expected"),
    [
        (np.float32, "f32", [None, None]),
        (np.float32, "f16", ["m16n8k16.row.col.f32.f16", "m16n8k8.row.col.f32.f16"]),
        (ml_dtypes.bfloat16, "f32", ["m16n8k16.row.col.f32.bf16", None]),
    ],
)
def test_matrix_units_take_what_a_card_has_instructions_for(dtype, precision, expected):
    a, b = normal(20, 24).astype(dtype), normal(24, 40).astype(dtype)
    found = modules(tb.matmul, a, b, precision=precision)
    for name, instruction in zip(["cuda:sm_80", "cuda:sm_75"], expected, strict=True):
        used = set(re.findall(r"mma\.sync\.aligned\.(\w+\.row\.col\.f32\.\w+)", found[name]))
        assert used == {instruction} - {None}


def test_every_schedule_assembles():
    def model(x, indices):
        rows = tb.standardize(tb.take(x, indices, 0), [1], 1e-5)[0] @ weights(32, 32)
        heads = tb.transpose(tb.reshape(rows, (-1, 2, 16)), (1, 0, 2))
        mixed = tb.attention(heads, heads, heads, None, 0.3, False)
        return tb.cumsum(mixed, 1), tb.max(indices), x[:1] @ weights(32, 8)

    found = modules(model, normal(7, 32), np.arange(5), dims={5: "n"}, precision="bf16")
    assert all("shfl.sync" in code for code in found.values())

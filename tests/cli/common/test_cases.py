import onnx
import pytest
from support.onnx_models import parse

import tensmith
from tensmith.cli.common.cases import cases
from tensmith.tools.verification import open_source


@pytest.mark.parametrize(("sign", "count"), [("Identity", 0), ("Neg", 3)])
def test_a_reference_that_gives_only_nan_is_noted(tmp_path, sign, count):
    text = f"(float[n, 3] x) => (float[n, 3] y) {{ a = Abs(x) b = {sign}(a) y = Sqrt(b) }}"
    onnx.save(parse(text), path := tmp_path / "model.onnx")
    specs, notes = tensmith.load(tensmith.compile(path)).inputs, []
    assert len(list(cases(open_source(path, None, None), specs, {}, notes))) == 3
    assert sum("all NaN" in note for note in notes) == count

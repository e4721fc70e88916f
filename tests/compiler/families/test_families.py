import pytest
from support.compiled import compile_verified
from support.models import assert_matches, build, normal, weights
from support.vulkan import require_vulkan

import tensmith
from tensmith.compiler import interpreter, pipeline


def test_one_file_runs_on_both_families_and_shares_equal_weights(tmp_path):
    require_vulkan()
    x = normal(5000)
    module = build(lambda x: x * weights(5000), x)
    compile_verified(module, ["vulkan", "cpu"]).save(tmp_path / "both.tsm")
    program = tensmith.Program.open(tmp_path / "both.tsm")
    assert [blob.size for blob in program.blobs.values()].count(x.nbytes) == 1
    for device in ("cpu", "vulkan"):
        with tensmith.load(program, device) as model:
            assert_matches(model(x), interpreter.run(module, "main", [x]))


def test_the_cpu_keeps_f32_whatever_the_precision():
    x = normal(3, 64)
    module = build(lambda x: x @ weights(64, 64), x)
    with tensmith.load(compile_verified(module, ["cpu", "vulkan"], precision="f16")) as model:
        assert_matches(model(x), interpreter.run(module, "main", [x]), 1e-6)


def test_an_unknown_precision_is_refused():
    with pytest.raises(tensmith.CompileError, match=r"one of f32, f16, .*, but is 'f8'"):
        pipeline.passes("vulkan", precision="f8")

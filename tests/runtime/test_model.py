import gc
import pickle
import platform
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.programs import (
    assemble,
    check_embedder,
    embedder,
    embedder_inputs,
    embedder_onnx,
    embedder_reference,
    program_of,
    scalar,
)

import tensmith
from tensmith.formats.manifest import Signature
from tensmith.hal.drivers.dylib import features


@pytest.fixture
def model():
    with tensmith.load(embedder(), threads=2) as model:
        yield model


def device_of(model):
    return model.functions["main"].machine.resources.device


def test_signature(model):
    assert [(each.name, each.dtype, each.shape) for each in model.inputs] == [
        ("ids", np.int64, ("batch", "seq")),
        ("scale", np.float32, ("batch", "seq")),
    ]
    assert [each.name for each in model.outputs] == ["tokens", "pooled"]


@pytest.mark.parametrize("shape", [(1, 1), (3, 33), (0, 4), (2, 0)])
def test_first_and_later_calls_are_right(model, shape):
    for seed in range(3):
        check_embedder(model, *embedder_inputs(*shape, seed))


def test_a_second_call_records_nothing_prepares_nothing_and_allocates_no_buffer(model):
    inputs = embedder_inputs(64, 64)
    model(*inputs)
    before = device_of(model).counters
    assert before.command_buffers_recorded == before.executables_prepared == 1
    model(*inputs)
    assert device_of(model).counters == before._replace(
        submissions=2 * before.submissions, dispatches_run=2 * before.dispatches_run
    )


def test_a_new_shape_is_recorded_without_python(model):
    inputs, called = embedder_inputs(2, 3), set()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code.co_name))
    try:
        model(*inputs)
    finally:
        sys.setprofile(None)
    assert called == {"__call__", sys._getframe().f_code.co_name}
    assert device_of(model).counters.command_buffers_recorded == 1


def test_shapes_that_left_the_caches_are_right_again(model):
    for seq in [*range(1, 300)] * 2:
        check_embedder(model, *embedder_inputs(1, seq))


def test_outputs_are_the_callers_own_and_inputs_are_untouched(model):
    inputs = embedder_inputs(2, 5)
    earlier = [model(*inputs) for _ in range(2)]
    model(*embedder_inputs(2, 5, seed=1))
    model.close()
    for outputs in earlier:
        for output, expected in zip(outputs, embedder_reference(*inputs), strict=True):
            np.testing.assert_allclose(output, expected, atol=1e-4)
            output[...] = 0
    np.testing.assert_equal(inputs, embedder_inputs(2, 5))


@pytest.mark.parametrize("index", [10, -11, 2**31 - 1, -(2**63)])
def test_a_bad_index_names_the_layer_and_the_next_call_works(model, index):
    for _ in range(2):
        with pytest.raises(tensmith.RunError, match="lookup"):
            model([[0, index]], [[1, 1]])
        check_embedder(model, *embedder_inputs(1, 2))


def test_a_closed_model_refuses_calls(model):
    function, inputs = model.functions["main"], embedder_inputs(1, 2)
    model(*inputs)
    model.close()
    for closed in (model, function):
        with pytest.raises(tensmith.RunError, match="closed"):
            closed(*inputs)


def test_a_dropped_model_is_freed_without_the_collector():
    model = tensmith.load(embedder())
    model(*embedder_inputs(1, 2))
    machine = weakref.ref(model.functions["main"].machine)
    gc.disable()
    try:
        del model
        assert machine() is None
    finally:
        gc.enable()


def test_a_program_pickles_and_a_model_says_so(model):
    check_embedder(tensmith.load(pickle.loads(pickle.dumps(embedder()))), *embedder_inputs(2, 2))
    with pytest.raises(TypeError, match="send its Program"):
        pickle.dumps(model)


def test_several_entry_points():
    names = ["one", "two"]
    functions = [assemble(name, "", f"RETURN {n}") for n, name in enumerate(names, 1)]
    signatures = [Signature(name, (), (scalar("n"),)) for name in names]
    model = tensmith.load(program_of(signatures, functions))
    assert {name: function() for name, function in model.functions.items()} == {"one": 1, "two": 2}
    with pytest.raises(tensmith.InputError, match="'one', 'two'"):
        model()
    assert tensmith.load(program_of(signatures[1:], functions))() == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "tpu"}, "unknown device 'tpu'; the choices are cpu"),
        ({"threads": 0}, "threads"),
        ({"threads": "2"}, "threads"),
        ({"source": b"PK"}, "cannot load the bytes: the file is truncated"),
        ({"source": 7}, "its bytes or a Program, got int"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(tensmith.LoadError, match=cause):
        tensmith.load(**{"source": embedder(), **options})


def test_code_for_other_kinds_of_device_is_passed_over():
    manifest, blobs = embedder().manifest, embedder().blobs
    other = replace(manifest.families[0], name="later", host_program="none")
    both = tensmith.Program(replace(manifest, families=(other, *manifest.families)), blobs)
    check_embedder(tensmith.load(both), *embedder_inputs(1, 2))
    with pytest.raises(tensmith.LoadError, match="no code for 'cpu', only for later"):
        tensmith.load(tensmith.Program(replace(manifest, families=(other,)), blobs))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
def test_a_variant_that_the_cpu_lacks_features_for_is_passed_over(monkeypatch):
    older = tuple(name for name in features.host_features() if not name.startswith("avx512"))
    monkeypatch.setattr(features, "host_features", lambda: older)
    newer = tensmith.compile(embedder_onnx(), targets="cpu:x86-64-v4")
    with pytest.raises(tensmith.LoadError, match=r"x86-64-v4.*lacks: .*avx512f"):
        tensmith.load(newer)
    fallback = "cpu:x86-64-v3" if "avx2" in older else "cpu:x86-64"
    both = tensmith.compile(embedder_onnx(), targets=["cpu:x86-64-v4", fallback])
    check_embedder(tensmith.load(both), *embedder_inputs(2, 7))
    assert len(both.blobs) == len(newer.blobs) + 1, "only the code is there twice"


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_bytes_of_a_file_load_as_the_file_does(tmp_path, kind):
    embedder().save(tmp_path / "model.tsm")
    model = tensmith.load(kind((tmp_path / "model.tsm").read_bytes()), mmap=True)
    check_embedder(model, *embedder_inputs(2, 7))


def test_the_metadata_of_the_source_is_kept_in_the_file(tmp_path, model):
    source, metadata = embedder_onnx(), {"alphabet": '字\n"母"\0', "": ""}
    onnx.helper.set_model_props(source, metadata)
    tensmith.compile({"only": source}).save(tmp_path / "model.tsm")
    assert tensmith.load(tmp_path / "model.tsm").clone().metadata == metadata
    assert model.metadata == {}


def test_loading_and_running_import_no_compiler(tmp_path):
    embedder().save(tmp_path / "model.tsm")
    script = """
import sys
import tensmith
assert "numpy" not in sys.modules
for name in ("tensmith.compiler", "llvmlite", "onnx", "ziglang", "flatbuffers"):
    sys.modules[name] = None  # Importing it now fails.
assert tensmith.load(sys.argv[1])([[1]], [[1]])[1].shape == (1, 16)
from tensmith.cli.main import main
main(["run", sys.argv[1], "--input", "[[1]]", "--input", "[[1]]"])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.tsm"], check=True)

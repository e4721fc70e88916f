"""Each behaviour is held against ONNX Runtime's own."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import onnx
import onnxruntime
import pytest
from support.onnx_models import normal, parse
from tensmith.ort.capi.onnxruntime_pybind11_state import Fail

import tensmith
import tensmith.ort

f32 = np.float32
MODEL = parse(
    """(float[n, 2] x, int64 i, float k, bool[?] unused) => (float[] y, float[m, ?] z, int64 j) {
        y = Mul(x, k)  z = Neg(x)  j = Neg(i)
    }""",
    k=f32(2),
)
onnx.helper.set_model_props(MODEL, {"alphabet": "a\n字"})
FEED = {"x": normal(3, 2), "i": np.array(7), "unused": np.array([True])}


def opened(engine, model, **options):
    settings = engine.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    for method, arguments in options.items():
        getattr(settings, method)(*arguments)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return engine.InferenceSession(source, settings, providers=["CPUExecutionProvider"])


@cache
def usual(engine):
    return opened(engine, MODEL)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
    else:
        assert ours == theirs


def assert_alike(use):
    assert_same(use(tensmith.ort), use(onnxruntime))


def assert_raises_alike(use):
    names = []
    for engine in (tensmith.ort, onnxruntime):
        with pytest.raises(Exception) as caught:
            use(engine)
        names.append(caught.type.__name__)
    assert names[0] == names[1]


def assert_runs_alike(model, *feeds):
    def use(engine):
        session = opened(engine, model)
        return [signature(session), *(session.run(None, feed) for feed in feeds)]

    assert_alike(use)


def signature(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(each.name, each.type, each.shape) for each in group] for group in groups]


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    seen, original = [], tensmith.compile
    monkeypatch.setenv("TENSMITH_COMPILE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        tensmith, "compile", lambda *a, **k: seen.append(program := original(*a, **k)) or program
    )
    return seen


def test_what_it_says_of_a_model(no_cuda):
    def use(engine):
        session = usual(engine)
        fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
        metadata = [getattr(session.get_modelmeta(), name) for name in fields]
        providers = session.get_providers(), session.get_provider_options(), engine.get_device()
        private = session._providers, session._provider_options  # which insightface reads
        return signature(session), str(session.get_inputs()[0]), metadata, providers, private

    assert_alike(use)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_option_is_there_with_its_default(name):
    ours, theirs = (getattr(engine, name)() for engine in (tensmith.ort, onnxruntime))
    for field in (field for field in dir(theirs) if not field.startswith("_")):
        if not callable(default := getattr(theirs, field)):
            assert getattr(ours, field) == getattr(default, "value", default), field
    with pytest.raises(AttributeError):
        ours.misspelt = 1


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x": normal(0, 2)},
        {"x": normal(2, 5).T},
        {"x": [[1, 2.5]], "unused": [1, 0]},
        {"x": [np.ones(2)]},
        {"i": np.array([[1, 2]])},
        {"k": np.array(5, f32)},
        {"k": f32([1, 3])},
        {"k": None},
        {"absent": None},
    ],
    ids=str,
)
def test_inputs_that_are_taken(changes):
    assert_alike(lambda engine: usual(engine).run(None, FEED | changes))


@pytest.mark.parametrize("names", [["j", "y", "j"], ("z",), []], ids=str)
def test_outputs_are_chosen_by_name(names):
    assert_alike(lambda engine: usual(engine).run(names, FEED))


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, {"x": FEED["x"]}),
        (None, FEED | {"other": FEED["x"]}),
        (None, FEED | {"x": np.ones((1, 2))}),
        (None, FEED | {"i": np.array(1, np.int32)}),
        (None, FEED | {"i": 1}),
        (None, FEED | {"x": [["a", "b"]]}),
        (None, FEED | {"x": normal(2)}),
        (None, FEED | {"x": normal(1, 3)}),
        (None, FEED | {"k": normal(3)}),
        (["x"], FEED),
        ("j", FEED),
    ],
)
def test_runs_that_are_refused(names, feed):
    assert_raises_alike(lambda engine: usual(engine).run(names, feed))


@pytest.mark.parametrize(
    "source",
    [
        "absent.onnx",
        b"junk",
        bytearray(MODEL.SerializeToString()),
        parse("(float x) => (float y) { y = local.Unknown(x) }"),
        parse("(float[5000] a, float[6000] b) => (float[] y) { y = Add(a, b) }"),
    ],
    ids=["absent", "junk", "bytearray", "unknown op", "misfit"],
)
def test_models_that_are_refused(source):
    assert_raises_alike(lambda engine: opened(engine, source))


def test_a_run_that_fails_and_one_that_is_terminated():
    model = parse("(float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    assert_raises_alike(lambda engine: opened(engine, model).run(None, {"x": [1], "i": [5]}))

    def terminated(engine):
        options = engine.RunOptions()
        options.terminate = True
        usual(engine).run(None, FEED, options)

    assert_raises_alike(terminated)


def test_an_unknown_rank(compilations):
    model = parse("(float[] x) => (float[] y) { y = Softmax(x) }")
    assert_runs_alike(model, *({"x": normal(*shape)} for shape in [(3,), (2, 4), (5,), (1, 1)]))
    assert len(compilations) == 2


def test_one_name_for_two_sizes(compilations):
    model = parse(
        "(float[n, 2] a, float[n, 2] b) => (float[?, ?] y) { y = Gemm<transB = 1>(a, b) }"
    )
    sizes = (2, 2), (1, 3), (4, 2), (3, 3)
    assert_runs_alike(model, *({"a": normal(m, 2), "b": normal(n, 2)} for m, n in sizes))
    assert len(compilations) == 2


def test_a_branch_of_two_ranks_pins_only_the_size_that_decides(compilations):
    model = parse(
        """(float[n, c, 3] x) => (float[] y) <int64[1] one = {1}> {
            channels = Shape<start = 1, end = 2>(x)  is_one = Equal(channels, one)
            z = If(is_one) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                            else_branch = e () => (float[] b) { b = Identity(x) }>
            y = Relu(z)
        }"""
    )
    feeds = [{"x": normal(n, c, 3)} for n, c in [(2, 1), (4, 2), (3, 1), (1, 2)]]
    assert_runs_alike(model, *feeds)
    assert_runs_alike(model, *feeds[::-1])
    assert len(compilations) == 2


def test_an_input_that_must_be_constant(compilations):
    model = parse(
        """(float[n, 4] x, int64 column) => (float[] y) {
            columns = SplitToSequence<axis = 1>(x)  others = SequenceErase(columns, column)
            y = ConcatFromSequence<axis = 0>(others)
        }"""
    )
    feeds = [{"x": normal(n, 4), "column": np.array(n % 2)} for n in range(1, 5)]
    assert_alike(lambda engine: [*map(partial(opened(engine, model).run, None), feeds)])
    assert len(compilations) == 2


def test_a_size_that_the_wide_program_refuses():
    model = parse(
        """(float[m, n] a, float[p, n] b) => (float[] y) {
            y = Einsum<equation = "ij,ij->i">(a, b)
        }"""
    )
    assert_runs_alike(model, *({"a": normal(3, 2), "b": normal(p, 2)} for p in (3, 1)))


def test_a_refused_size_that_needs_a_value_pinned_with_it():
    model = parse(
        """(bool c, float[n, 1] x) => (float[] y) <int64[1] one = {1}> {
            y = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x) },
                       else_branch = e () => (float[] b) { b = Squeeze(x, one) }>
        }"""
    )
    feeds = [{"c": np.array(c), "x": normal(n, 1)} for n in (2, 1) for c in (True, False)]
    assert_alike(lambda engine: [*map(partial(opened(engine, model).run, None), feeds)])


def test_only_so_many_programs_stay_loaded(monkeypatch):
    monkeypatch.setattr(tensmith.ort.programs, "_MOST_LOADED", 2)
    loads, load = [], tensmith.load
    monkeypatch.setattr(tensmith, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    session = opened(tensmith.ort, parse("(float[] x) => (float[] y) { y = Identity(x) }"))
    for rank, count in [(0, 1), (1, 2), (0, 2), (2, 3), (0, 3), (1, 4)]:
        assert session.run(None, {"x": np.ones([2] * rank, f32)})[0].ndim == rank
        assert len(loads) == count


def test_sequences_and_optionals():
    model = parse("""(seq(float[]) items, optional(float[2]) maybe, float[n] x)
        => (seq(float[]) more, bool is_there, optional(float[2]) same, seq(float[]) parts) {
        more = SequenceInsert(items, x)  is_there = OptionalHasElement(maybe)
        same = Identity(maybe)  parts = SplitToSequence(x)
    }""")
    first = {"items": [normal(1), normal(2, 3)], "x": normal(3)}
    assert_runs_alike(model, first, {"items": [], "maybe": normal(2), "x": normal(2)})


def test_options_that_change_the_model():
    model = parse("(float[n, 2] x) => (float[n, 2] y) { y = Mul(x, w) }", w=f32([1, 2]))

    def use(engine, rows=3):
        weight = engine.OrtValue.ortvalue_from_numpy(f32([5, 7]))
        options = {
            "add_free_dimension_override_by_name": ("n", 3),
            "add_initializer": ("w", weight),
        }
        session = opened(engine, model, **options)
        return signature(session), session.run(None, {"x": normal(rows, 2)})

    assert_runs_alike(model, {"x": normal(3, 2)})
    assert_alike(use)
    assert_raises_alike(lambda engine: use(engine, rows=2))


def test_the_optimized_model_can_be_opened(tmp_path):
    options = tensmith.ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    tensmith.ort.InferenceSession(MODEL.SerializeToString(), options)
    assert_alike(lambda engine: opened(engine, tmp_path / "optimized.onnx").run(None, FEED))
    before = (tmp_path / "optimized.onnx").stat().st_ino
    tensmith.ort.InferenceSession(tmp_path / "optimized.onnx", options)
    assert (tmp_path / "optimized.onnx").stat().st_ino == before, "a source is never replaced"


def test_a_seed_chooses_the_random_numbers(monkeypatch):
    monkeypatch.setattr(tensmith.ort.programs, "_seed", None)
    model, draws = parse("() => (float[4] y) { y = RandomNormal<shape = [4]>() }"), []
    for seed in (1, 2, 1):
        tensmith.ort.set_seed(seed)
        draws.append(opened(tensmith.ort, model).run(None, {})[0].tolist())
    assert draws[0] == draws[2] != draws[1]


def test_a_provider_that_is_not_there_is_a_warning(no_cuda):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = tensmith.ort.InferenceSession(MODEL.SerializeToString(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.filterwarnings("ignore:.*provider")
@pytest.mark.parametrize(
    ("providers", "options"), [("CPUExecutionProvider", None), (["CPUExecutionProvider"], {})]
)
def test_a_malformed_request_for_providers_gets_the_cpu(providers, options):
    source = MODEL.SerializeToString()
    assert_alike(lambda e: e.InferenceSession(source, None, providers, options).get_providers())


def test_io_binding():
    def use(engine):
        session, x, z = usual(engine), normal(3, 2), np.zeros((3, 2), f32)
        y = engine.OrtValue.ortvalue_from_shape_and_type([3, 2], onnx.TensorProto.FLOAT)
        binding, i = session.io_binding(), engine.OrtValue.ortvalue_from_numpy(np.array(1))
        binding.bind_input("x", "cpu", 0, f32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("i", i)
        binding.bind_cpu_input("unused", FEED["unused"])
        binding.bind_output("j")
        binding.bind_output("z", "cpu", 0, f32, z.shape, z.ctypes.data)
        binding.bind_ortvalue_output("y", y)
        session.run_with_iobinding(binding)
        first = binding.copy_outputs_to_cpu()
        x += 1
        i.update_inplace(np.array(5))
        session.run_with_iobinding(binding)
        told = y.shape(), y.data_type(), y.element_type(), y.device_name(), y.tensor_size_in_bytes()
        return first, [each.numpy() for each in binding.get_outputs()], y.numpy(), z, told

    assert_alike(use)


def test_bound_memory_of_another_shape_is_refused():
    def use(engine):
        binding = usual(engine).io_binding()
        for name, array in FEED.items():
            binding.bind_cpu_input(name, array)
        binding.bind_ortvalue_output("y", engine.OrtValue.ortvalue_from_numpy(normal(4, 2)))
        usual(engine).run_with_iobinding(binding)

    assert_raises_alike(use)


def test_the_other_ways_to_run_pass_over_a_subclass():
    class Renamed(tensmith.ort.InferenceSession):
        def run(self, x):
            return super().run(["y"], FEED | {"x": x})[0]

    session, expected = Renamed(MODEL.SerializeToString()), usual(onnxruntime).run(None, FEED)
    values = {name: tensmith.ort.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
    assert_same(session.run(FEED["x"]), expected[0])
    assert_same([y.numpy() for y in session.run_with_ort_values(None, values)], expected)
    session.run_async(None, FEED, lambda y, box, error: box.set_result([y, error]), box := Future())
    assert_same(box.result(60), [expected, ""])


def test_threads_share_a_session_and_what_it_compiles(compilations):
    session = opened(tensmith.ort, parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    inputs = [normal(*[n + 1] * (1 + n % 2)) for n in range(24)]
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    assert_same(outputs, [-x for x in inputs])
    assert len(compilations) == 2


def test_a_file_may_go_once_its_session_is_open(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    session, feed = opened(tensmith.ort, path), FEED | {"i": np.ones((1, 1, 1), np.int64)}
    path.unlink()
    assert_same(session.run(None, feed), usual(onnxruntime).run(None, feed))


@pytest.fixture
def path(tmp_path):
    """Of a model whose weight lies in the file `data`."""
    model = parse("(float[] x) => (float[] y) { y = Mul(x, w) }", w=f32([2, 3]))
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_external_initializers_are_replaced_and_must_exist(path):
    def use(engine, name="w"):
        weights = [name], [engine.OrtValue.ortvalue_from_numpy(f32([5, 7]))]
        return opened(engine, path, add_external_initializers=weights).run(None, {"x": [1, 1]})

    assert_alike(use)
    assert_raises_alike(partial(use, name="misspelt"))


def test_an_initializer_of_a_branch_is_replaced():
    model = parse("""(bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) <float[2] w = {1, 2}> { a = Mul(x, w) },
                   else_branch = e () => (float[2] b) { b = Neg(x) }>
    }""")

    def use(engine):
        weight = "w", engine.OrtValue.ortvalue_from_numpy(f32([5, 7]))
        session = opened(engine, model, add_initializer=weight)
        return session.run(None, {"c": np.array(True), "x": [1, 1]})

    assert_alike(use)


def test_another_folder_for_external_data_is_refused(path):
    key = "session.model_external_initializers_file_folder_path"
    opened(tensmith.ort, path, add_session_config_entry=(key, str(path.parent)))
    with pytest.raises(tensmith.ort.capi.NotImplemented, match=r"not from .*other"):
        opened(tensmith.ort, path, add_session_config_entry=(key, str(path.parent / "other")))


def test_external_data_is_read_and_a_change_to_it_is_noticed(path, tmp_path):
    session = opened(tensmith.ort, path)
    assert session.run(None, {"x": [1, 1]})[0].tolist() == [2, 3]
    (tmp_path / "data").write_bytes(f32([4, 5]).tobytes())
    assert opened(tensmith.ort, path).run(None, {"x": [1, 1]})[0].tolist() == [4, 5]
    with pytest.raises(Fail, match="its file has changed"):
        session.run(None, {"x": [[1, 1]]})

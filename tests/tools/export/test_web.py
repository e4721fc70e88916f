"""Exports for the web, against Python. `conformance/web` has the broad sweeps."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support import web
from support.onnx_models import Fixed, codes, normal, one_node, parse
from support.tools import missing

import tensmith
from conformance.exported import scenarios
from conformance.web import TARGETS
from conformance.web.engines import JavaScriptError
from conformance.web.remote import Remote
from conformance.web.twins import Twin
from tensmith.formats.manifest import named_dtype
from tensmith.tools.export.web import weight_file

ROOT = Path(__file__).parents[3]
SCENARIOS = {each.name: each for each in (*scenarios.state(), scenarios.layers())}
ODD = "</script><img src=x onerror=alert(1)>'\"`${x}*/\\ \u2028é"
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float64"
PLAIN = """(float[n, 4] x, int64[n] ids) => (float[n, 3] y, int64[n] next) {
    product = MatMul(x, w)  y = Relu(product)  next = Add(ids, one) }"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("web")


@pytest.fixture(scope="module")
def node(root):
    with web.start("node", root) as engine:
        yield engine


@pytest.fixture(scope="module")
def chromium(root):
    with web.start("chromium", root) as engine:
        yield engine


@pytest.fixture(params=["node", "chromium"])
def engine(request):
    return request.getfixturevalue(request.param)


def exported(folder, compile, targets=TARGETS):
    """Each is exported once."""
    if not folder.exists():
        tensmith.export(compile(targets=targets), folder, to="web", name="net")
    return folder / "net.js"


def plain_source():
    return parse(PLAIN, w=normal(4, 3), one=np.int64(1))


@pytest.fixture
def plain(root):
    return exported(
        root / "plain", lambda targets: tensmith.compile(plain_source(), targets=targets)
    )


@pytest.fixture
def odd(root):
    """Its names would be code, if they were pasted in."""
    names = [f"{ODD}x", "__proto__"]
    x, y = (helper.make_tensor_value_info(name, 1, [ODD, None]) for name in names)
    graph = helper.make_graph([helper.make_node("Neg", names[:1], names[1:])], "odd", [x], [y])
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    helper.set_model_props(source, {ODD: ODD})
    return exported(root / "odd", lambda targets: tensmith.compile({ODD: source}, targets=targets))


def play(name, engine, **options):
    scenario = SCENARIOS[name]
    remote = Remote.load(engine, exported(engine.root / name, scenario.compile), **options)
    if not (twin := engine.root / f"{name}.tsm").exists():
        scenario.compile(targets="cpu").save(twin)
    scenario.act(Twin(tensmith.load(twin, threads=1), remote))
    return remote


@pytest.mark.parametrize("name", ["layers", "cache", "entry_points"])
def test_it_does_as_python_does(engine, name):
    assert play(name, engine, threads=3).ask("(model) => model.threads") == 3


@pytest.mark.parametrize(("isolated", "in_worker", "threads"), [(False, False, 1), (True, True, 2)])
def test_other_pages(root, isolated, in_worker, threads):
    with web.start("chromium", root, isolated=isolated, in_worker=in_worker) as engine:
        remote = play("layers", engine, threads=2)
        assert remote.ask("(model) => [model.threads, model.relaxedSimd]") == [threads, True]


def test_workers_wake_from_their_sleep(engine):
    """Closing waits for each of them to end."""
    close = "(model) => new Promise((resume) => setTimeout(resume, 200)).then(() => model.close())"
    remote = play("layers", engine, threads=2)
    remote.ask(close)
    with pytest.raises(tensmith.RunError, match="the model is closed"):
        remote.clone()


def test_it_does_without_workers_that_cannot_start(engine, plain, root):
    folder = shutil.copytree(plain.parent, root / f"lonely-{engine.name}")
    (folder / "runtime/worker.js").unlink()
    remote = Remote.load(engine, folder / "net.js", threads=4)
    assert remote.ask("(model) => model.threads") == 1
    assert remote(normal(2, 4), np.int64([1, 2]))[1].tolist() == [2, 3]


def test_it_is_a_package(node, plain, tmp_path):
    name = json.loads(plain.with_name("package.json").read_text())["name"]
    shutil.copytree(plain.parent, tmp_path / "node_modules" / name)
    (tmp_path / "app.mjs").write_text('export * from "tensmith-net";')
    assert Remote.load(node, tmp_path / "app.mjs").ask("(model) => model.inputs[1]") == {
        "name": "ids",
        "dtype": "int64",
        "shape": ["n"],
    }


def test_a_project_keeps_its_own_package_and_page(tmp_path):
    source = parse("(float[2] x) => (y) { y = Identity(x) }")
    program, package = tensmith.compile(source, targets="cpu:wasm32"), tmp_path / "package.json"
    for name in "first", "second":
        tensmith.export(program, tmp_path, to="web", name=name)
        assert json.loads(package.read_text())["name"] == f"tensmith-{name}"
    own = {package: '{"name": "mine"}', tmp_path / "index.html": "<p>mine"}
    for file, text in own.items():
        file.write_text(text)
    tensmith.export(program, tmp_path, to="web")
    assert {file: file.read_text() for file in own} == own


def test_a_nan_stays_one(engine, plain):
    x = np.float32([[np.nan, 0, 0, 0], [-np.nan, 1, 1, 1]])
    assert np.isnan(Remote.load(engine, plain)(x, np.int64([1, 2]))[0]).all()


def test_products_of_bytes_are_exact(chromium, root):
    """Relaxed SIMD has a dot product that is not."""
    x, w = codes(np.uint8, 9, 64), codes(np.int8, 64, 21)
    tensmith.export(one_node("MatMulInteger", x, Fixed(w))[0], root / "bytes", to="web")
    [y] = Remote.load(chromium, root / "bytes/model.js", threads=1)(x)
    np.testing.assert_array_equal(y, x.astype(np.int32) @ w, strict=True)


def test_every_kind_of_element(node, root):
    dtypes = [*map(named_dtype, DTYPES.split())]
    types = [helper.np_dtype_to_tensor_dtype(dtype) for dtype in dtypes]
    nodes = [helper.make_node("Transpose", [f"x{n}"], [f"y{n}"]) for n in types]
    sides = ([helper.make_tensor_value_info(f"{s}{n}", n, [2, 2]) for n in types] for s in "xy")
    source = helper.make_model(helper.make_graph(nodes, "each", *sides))
    tensmith.export(source, root / "dtypes", to="web", targets="cpu:wasm32")
    assert not list(root.glob("dtypes/*relaxed*"))
    arrays = [np.float64([[0, 100], [1, 2.5]]).astype(dtype) for dtype in dtypes]
    results = Remote.load(node, root / "dtypes/model.js")(*arrays)
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, array.T, strict=True)


@pytest.mark.parametrize(
    ("x", "ids"),
    [
        ("[1, 2, 3, 4]", "[2 ** 40]"),
        ("Uint8ClampedArray.of(1, 2, 3, 4)", "[2n ** 40n]"),
        ("Float32Array.of(9, 1, 2, 3, 4).subarray(1)", "BigInt64Array.of(2n ** 40n)"),
    ],
)
def test_inputs_are_converted(node, plain, x, ids):
    inputs = f"{{ x: {{ data: {x}, shape: [1, 4] }}, ids: {{ data: {ids}, shape: [1] }} }}"
    outputs = Remote.load(node, plain, threads=1).ask(f"(model) => model.run({inputs})")
    expected = (np.float32([1, 2, 3, 4]) @ normal(4, 3)).clip(0)
    np.testing.assert_allclose(outputs["y"]["data"], expected, rtol=1e-6)
    assert outputs["next"]["data"].tolist() == [2**40 + 1]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("[x, ids]", "expected an object with the inputs by name, got Array; the model takes (x:"),
        (
            "{ x, ids, z: x }",
            "unknown input 'z'; the model takes (x: float32[n, 4], ids: int64[n])",
        ),
        ("{ x: x.data, ids }", "input 'x': expected float32[n, 4], got Float32Array; pass { data,"),
        ("{ x: null, ids }", "got null; pass"),
        (
            "{ x: { ...x, shape: [2, 4] }, ids }",
            "got 4 numbers for the shape [2, 4], which takes 8",
        ),
        ("{ x: { ...x, shape: [-1, -4] }, ids }", "got the impossible shape [-1, -4]"),
        (
            "{ x: { ...x, data: new Float64Array(4) }, ids }",
            "got float64[1, 4]; the conversion can",
        ),
        ("{ x: { ...x, data: new Int32Array(4) }, ids }", "yourself with Float32Array.from"),
        ("{ x: { ...x, data: [1, 2, 3, 1e39] }, ids }", "value 1e+39, which float32 cannot hold"),
        ("{ x, ids: { ...ids, data: [1.5] } }", "got the value 1.5, which int64 cannot hold"),
        ("{ x, ids: { ...ids, data: [2n ** 63n] } }", "9223372036854775808, which int64 cannot"),
        ("{ x, ids: { ...ids, data: ['1'] } }", "a value of type String, which int64 cannot hold"),
    ],
)
def test_bad_inputs(node, plain, inputs, message):
    good = "x = { data: new Float32Array(4), shape: [1, 4] }, ids = { data: [1], shape: [1] }"
    with pytest.raises(tensmith.InputError, match=re.escape(message)):
        Remote.load(node, plain, threads=1).ask(f"(model, {good}) => model.run({inputs})")


def test_a_closed_model(node, plain):
    model = Remote.load(node, plain)
    model.close()
    model.close()
    for use in model.clone, lambda: model(normal(1, 4), np.int64([1])):
        with pytest.raises(tensmith.RunError, match="the model is closed"):
            use()


def test_all_of_the_memory_can_be_used_and_no_more(node, root):
    """The cache is never written to, so it takes addresses but no real memory."""
    text = """(float[n, 1] x, float[seen, 1] old, int64[1] size)
            => (float[k] y, float[total, 1] new) {
        new = Concat <axis = 0> (old, x)  sum = ReduceSum <keepdims = 0> (new)
        y = Expand(sum, size) }"""
    options = {"state": {"old": "new"}, "capacity": 600_000_000, "targets": "cpu:wasm32"}
    tensmith.export(parse(text), root / "large", to="web", **options)
    model, x = Remote.load(node, root / "large/model.js", threads=1), np.float32([[2]])
    for size in 2**29, 2**30 + 1, 2**40:
        with pytest.raises(tensmith.RunError, match="memory"):
            model(x, np.int64([size]))
    with pytest.raises(tensmith.RunError, match="memory"):
        model.clone()
    model.ask("(model) => model.reset()")
    assert model(x, np.int64([2**16]))[0].tolist() == [2] * 2**16


def test_weights_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(weight_file, "MOST_BYTES", 10)
    with pytest.raises(tensmith.CompileError, match="WebAssembly holds 10 bytes of weights"):
        tensmith.export(plain_source(), tmp_path / "out", to="web", targets="cpu:wasm32")
    assert not list(tmp_path.iterdir())


def test_other_targets_are_refused(tmp_path):
    with pytest.raises(tensmith.CompileError, match="the web takes the target cpu:wasm32"):
        tensmith.export(plain_source(), tmp_path, to="web", targets="cpu")
    with pytest.raises(tensmith.CompileError, match="not compiled for cpu:wasm32, only for cpu"):
        tensmith.export(tensmith.compile(plain_source()), tmp_path, to="web")


def test_weights_from_elsewhere_and_progress(engine, plain):
    load = """async (module, url) => {
        const [{ load }, seen] = [await import(module), []];
        for (const weights of [url, await fetch(url), await (await fetch(url)).arrayBuffer()]) {
            (await load({ weights, threads: 1, onProgress: (each) => seen.push(each) })).close();
        }
        return seen;
    }"""
    file = plain.with_suffix(".weights")
    seen, total = engine(load, engine.url(plain), engine.served(file)), file.stat().st_size
    assert seen == [{"loaded": 0, "total": total}, {"loaded": total, "total": total}] * 3


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".weights", lambda data: data[:-9], r"net.weights: expected \d+ bytes, got \d+"),
        (".weights", lambda data: data + b"\0", "bytes, got more"),
        (".weights", lambda data: data[8:16] + data[:8] + data[16:], "the checksum differs"),
        (".weights", None, "net.weights: (ENOENT|the server answered 404)"),
        (".wasm", lambda data: data[:999], r"cannot load net: \S+\.wasm: WebAssembly"),
    ],
)
def test_damaged_files(engine, plain, tmp_path, suffix, damage, message):
    folder = shutil.copytree(plain.parent, engine.root / tmp_path.name)
    for file in folder.glob(f"*{suffix}"):
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(tensmith.LoadError, match=message):
        Remote.load(engine, folder / "net.js", threads=2)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("{ threads: 0 }", "LoadError.*threads must be a positive integer, got 0"),
        ("{ signal: AbortSignal.abort() }", "AbortError"),
        (
            "{ weights: new Response(new ReadableStream({ pull: (s) => s.error(Error('cut')) })) }",
            "LoadError.*cannot load net: the weights: cut",
        ),
    ],
)
def test_failed_loads(engine, plain, options, error):
    with pytest.raises(JavaScriptError, match=error):
        engine(f"async (url) => (await import(url)).load({options})", engine.url(plain))


def test_the_page(chromium, odd):
    chromium(web.OPEN, chromium.url(odd.with_name("index.html")), "output strong")
    read = """(selector) => [...frame.contentDocument.querySelectorAll(selector)]
        .map((element) => element.textContent)"""
    signature = f"float32[{ODD}, ?]"
    assert chromium(read, "img") == []
    assert chromium(read, "h2") == [ODD, "Metadata"]
    cells = chromium(read, "td")
    assert cells[:3] == [f"{ODD}x", signature, "__proto__"] and cells[-1] == ODD
    assert re.fullmatch(r"(-0\.\d+, ){3}…", *chromium(read, ".values"))
    assert re.fullmatch(r"[\d.]+ [mµ]s", *chromium(read, "output strong"))


def test_the_declarations(plain, odd, tmp_path):
    if not (compiler := ROOT / "node_modules/.bin/tsc").exists():
        missing("TypeScript, which `make lint` installs,")
    (tmp_path / "use.mts").write_text(f"""
        import {{ InputError, load }} from "{plain}";
        import {{ load as loadOdd }} from "{odd}";

        const model = (await load({{ onProgress: ({{ loaded }}) => loaded + 1 }})).clone();
        const x = {{ data: new Float32Array(4), shape: [1, 4] }};
        const {{ next }} = await model.run({{ x, ids: {{ data: [1], shape: [1] }} }});
        const first: bigint = next.data[0];
        // @ts-expect-error
        await model.run({{ x }});
        // @ts-expect-error
        await model.run({{ x, ids: x }});
        const error: Error = new InputError();
        await (await loadOdd()).functions[{json.dumps(ODD)}].run({{ {json.dumps(f"{ODD}x")}: x }});
    """)
    command = [compiler, "--strict", "--noEmit", "--module", "nodenext", "use.mts"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

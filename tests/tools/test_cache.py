import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import parse

import tensmith
from tensmith.cli.main import main
from tensmith.formats.blobs import Blobs
from tensmith.formats.manifest import Manifest
from tensmith.hal.drivers.dylib.device import DylibDriver
from tensmith.tools import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSMITH_COMPILE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    seen, original = [], tensmith.compile
    monkeypatch.setattr(tensmith, "compile", lambda *a, **k: seen.append(a) or original(*a, **k))
    return seen


def save(path, weight):
    source = parse("(float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.float32([weight]))
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(source, path, save_as_external_data=True, location="data", size_threshold=0)


def run(*arguments):
    result = CliRunner().invoke(main, ["run", *arguments, "--input", "3"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output.splitlines()[-1]


def ask(name, built, size=400_000):
    """Gets a program of `size` bytes that holds its name, and notes if it had to be built."""

    def build():
        built.append(name)
        blobs = Blobs()
        blobs.add(name.encode().ljust(size))
        return tensmith.Program(Manifest((), ()), blobs)

    [blob] = cache.cached(lambda: [name], build).blobs.values()
    assert blob.tobytes() == name.encode().ljust(size)


def test_the_key_is_the_contents_and_the_options(compilations):
    save("a/model.onnx", 2)
    save("b/other.onnx", 2)
    assert run("a/model.onnx") == run("b/other.onnx") == "[6.]"
    assert len(compilations) == 1
    assert run("a/model.onnx", "--shape", "x=1") == "[6.]"
    assert len(compilations) == 2

    before = os.stat("a/data")
    Path("a/data").write_bytes(np.float32([5]).tobytes())
    os.utime("a/data", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run("a/model.onnx") == "[15.]"


def test_a_link_is_followed_to_the_weights_that_it_has_now():
    save("a/model.onnx", 2)
    save("b/model.onnx", 5)
    for version, expected in [("a", "[6.]"), ("b", "[15.]")]:
        Path("current.onnx").unlink(missing_ok=True)
        Path("current.onnx").symlink_to(f"{version}/model.onnx")
        assert run("current.onnx") == expected
    Path("data").write_bytes(np.float32([7]).tobytes())
    assert run("current.onnx") == "[21.]"


def test_the_key_holds_the_whole_of_each_value():
    onnx.save(
        parse("(float x, float[2000] w) => (float y) { p = Gather(w, i) y = Mul(x, p) }", i=1000),
        "m.onnx",
    )
    for factor in (2, 5):
        np.save("w.npy", np.where(np.arange(2000) == 1000, factor, 0))
        assert run("m.onnx", "--value", "w=@w.npy") == f"{3 * factor}."


def test_another_version_or_cpu_misses(monkeypatch):
    built = []
    monkeypatch.setattr(cache, "_compiler", cache._compiler.__wrapped__)
    ask("a", built)
    monkeypatch.setattr(tensmith, "__version__", "99")
    ask("a", built)
    older = [device._replace(features=()) for device in DylibDriver().list_devices()]
    monkeypatch.setattr(DylibDriver, "list_devices", lambda _: older)
    ask("a", built)
    assert len(built) == 3


def test_the_least_recently_used_entry_goes(folder, monkeypatch):
    monkeypatch.setenv("TENSMITH_COMPILE_CACHE_MB", "1")
    folder.mkdir()
    for name in ("mine.tsm", ".tensmith-0123456789ab.tmp"):
        (folder / name).write_bytes(bytes(2_000_000))
    built = []
    for name in "abacab":
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 100_000))
        ask(name, built)
    ask("too large", built, 2_000_000)
    ask("b", built)
    assert built == [*"abcb", "too large"]
    assert len(list(folder.iterdir())) == 3
    assert (folder / "mine.tsm").exists()


def test_a_damaged_entry_is_replaced(folder):
    built = []
    ask("a", built)
    [entry] = folder.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"a   ", b"b   "))
    ask("a", built)
    ask("a", built)
    assert built == ["a", "a"]


def test_a_source_that_changes_while_it_compiles_is_not_kept(folder):
    versions = iter(["old", "new"])
    cache.cached(lambda: [next(versions)], lambda: tensmith.Program(Manifest((), ()), Blobs()))
    assert not folder.exists()


def test_it_can_be_unusable_or_turned_off(folder, monkeypatch):
    built = []
    folder.write_text("a file is in the way")
    ask("a", built)
    folder.unlink()
    monkeypatch.setenv("TENSMITH_COMPILE_CACHE_MB", "0")
    ask("a", built)
    assert not folder.exists()
    monkeypatch.setenv("TENSMITH_COMPILE_CACHE_MB", "lots")
    with pytest.raises(tensmith.CompileError, match="whole number of megabytes, not 'lots'"):
        ask("a", built)


def test_readers_writers_and_evictions_overlap(folder, monkeypatch):
    monkeypatch.setenv("TENSMITH_COMPILE_CACHE_MB", "1")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: ask(name, []), "aabbccdd" * 10))
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 10**6


@pytest.mark.parametrize("is_installed", [False, True])
def test_other_code_is_another_compiler(is_installed, tmp_path, monkeypatch):
    (source := tmp_path / "tensmith" / "__init__.py").parent.mkdir()
    (records := tmp_path / "tensmith-1.dist-info").mkdir()
    monkeypatch.setattr(tensmith, "__file__", str(source))
    monkeypatch.setattr(tensmith.__spec__, "origin", str(source))
    keys = []
    for moment, text in enumerate("aba"):
        source.write_text(text)
        os.utime(source, (moment, moment))
        if is_installed:
            (records / "RECORD").write_text(
                f"tensmith/__init__.py,sha256={text},1\n../bin,{moment}"
            )
        keys.append(cache._compiler.__wrapped__())
    assert keys[0] != keys[1]
    assert (keys[0] == keys[2]) == is_installed, "an equal install shares the cache"

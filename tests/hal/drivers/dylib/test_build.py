import ctypes

import pytest

from tensmith.hal.drivers.dylib import build


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    monkeypatch.setattr(build, "FOLDERS", [tmp_path])
    monkeypatch.setenv("PATH", "")
    (tmp_path / "one.c").write_text('#include "one.h"\nEXPORT int one(void) { return 1; }')
    (tmp_path / "one.h").write_text('#define EXPORT __attribute__((visibility("default")))\n')
    return tmp_path


def test_builds_with_no_compiler_on_the_path_and_notices_edits(sources):
    library = build.build(sources)
    assert ctypes.CDLL(library).one() == 1
    build.remove_stale()
    assert library.exists()
    (sources / "one.h").write_text("#define EXPORT\n")
    assert build.library_name() != library.name
    build.remove_stale()
    assert not library.exists()


def test_a_failed_build_says_why_and_leaves_nothing(sources):
    (sources / "one.h").write_text("#error out of order\n")
    with pytest.raises(build.BuildError, match="out of order"):
        build.build(sources / "out")
    assert not list((sources / "out").iterdir())


def test_no_compiler_is_explained(sources, monkeypatch):
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    with pytest.raises(build.BuildError, match="pip install ziglang"):
        build.build(sources)

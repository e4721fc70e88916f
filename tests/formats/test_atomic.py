import subprocess
import sys

import pytest

from tensmith.formats import atomic
from tensmith.formats.atomic import atomic_write

KILLED = """
import os, sys
from tensmith.formats import atomic
def die(*_): os.kill(os.getpid(), 9)
{}
with atomic.atomic_write(sys.argv[1]) as file:
    file.write(bytes(1 << 20))
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def kill_a_save(path, how):
    assert subprocess.run([sys.executable, "-c", KILLED.format(how), path]).returncode == -9
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without a name")
def test_a_killed_save_leaves_only_the_old_file(path):
    kill_a_save(path, "os.fsync = die")
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "how", ["os.replace = die", "os.fsync, atomic._open_nameless = die, lambda _: None"]
)
def test_the_next_save_removes_what_a_killed_one_had_to_name(path, how):
    kill_a_save(path, how)
    assert len(list(path.parent.iterdir())) == 2
    with atomic_write(path.with_name("other")):
        pass
    assert {each.name for each in path.parent.iterdir()} == {"file", "other"}


@pytest.mark.parametrize("written", [0, 1 << 20])
def test_a_save_that_is_under_way_is_left_alone(path, monkeypatch, written):
    monkeypatch.setattr(atomic, "_open_nameless", lambda _: None)
    with atomic_write(path) as slow:
        slow.write(bytes(written))
        with atomic_write(path.with_name("other")):
            pass
    assert path.read_bytes() == bytes(written)

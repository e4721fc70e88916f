import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import xxhash
from support.hal_kernels import compile_c, dylib_library, run

from tensmith import hal
from tensmith.hal.drivers.dylib import DylibExecutable

LAYOUT = hal.ExecutableLayout((hal.DescriptorSetLayout((hal.Access.WRITE,)),))
PERSISTENT = hal.Caching.ALLOW_PERSISTENT_CACHING
ANSWER = """
#include <stdlib.h>
#include "kernel.h"
static volatile const char word[] = "@@@@";
TSM_EXPORT void answer(const tsm_dispatch *d, uint32_t x, uint32_t y, uint32_t z, void *scratch) {
  for (int i = 0; i < 4; i++) ((char *)d->bindings[0])[i] = word[i];
}
__attribute__((constructor)) static void loaded(void) {
  if (word[0] == '!') abort();
}
"""


def saying(word):
    """An executable whose kernel writes `word`. With "!" first, loading it kills the process."""
    return DylibExecutable(("answer",), compile_c(ANSWER).replace(b"@@@@\0", word + b"\0"))


def prepare(device, source, caching=hal.Caching.DEFAULT):
    return device.create_executable_cache().prepare("DLIB", source.to_bytes(), LAYOUT, caching)


def ask(device, executable):
    commands, out = device.create_command_buffer(), bytearray(4)
    commands.dispatch(executable, 0, (1, 1, 1), [hal.BufferRef(0)])
    run(device, commands, [out])
    return out


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Where temporary files go, and where cached libraries do."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compile_c(ANSWER)
    return tmp_path / "temporary", tmp_path / "tensmith/libraries"


@pytest.fixture
def no_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)


def test_three_distinct_errors(device):
    with pytest.raises(hal.InvalidExecutableError, match="no entry points"):
        prepare(device, DylibExecutable((), dylib_library()))
    with pytest.raises(hal.InvalidExecutableError, match="no library"):
        prepare(device, DylibExecutable(("add",), b""))
    with pytest.raises(hal.NotFoundError, match=r"no symbol .* 'absent'"):
        prepare(device, DylibExecutable(("add", "absent"), dylib_library()))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"platform": "plan9-mips"}, hal.IncompatibleError, "is for plan9-mips"),
        ({"cpu_features": ("warp", "drive")}, hal.IncompatibleError, "lacks: warp, drive"),
        ({"abi_version": 2}, hal.IncompatibleError, "kernel ABI 2"),
        ({"scratch_bytes": (1, 2)}, hal.InvalidExecutableError, "2 scratch sizes"),
        ({"scratch_bytes": (2**63,)}, hal.InvalidExecutableError, "bytes of scratch"),
    ],
)
def test_requirements_are_checked_before_any_code_runs(device, change, error, message):
    with pytest.raises(error, match=message):
        prepare(device, replace(saying(b"!!!!"), **change))


def test_what_the_device_has_is_accepted(device):
    info = device.info
    source = replace(saying(b"fine"), platform=info.platform, cpu_features=info.features)
    assert ask(device, prepare(device, source)) == b"fine"


def test_a_broken_library_is_an_error(device, folders):
    whole = saying(b"good").library
    for library in (b"not a library", whole[:20], whole[:100], whole[:1000]):
        with pytest.raises(hal.InvalidExecutableError, match="the library"):
            prepare(device, DylibExecutable(("answer",), library))
    assert not os.listdir(folders[0])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux loads libraries from memory")
def test_libraries_load_from_memory_stay_apart_and_leave_nothing(device, folders):
    def footprint():
        maps = Path("/proc/self/maps").read_text()
        return len(os.listdir("/proc/self/fd")), maps.count("memfd:tensmith")

    descriptors, mappings = footprint()
    words = [b"%04d" % number for number in range(40)]
    executables = [prepare(device, saying(word), PERSISTENT) for word in words]
    assert [ask(device, each) for each in executables] == words
    assert footprint()[0] <= descriptors
    assert footprint()[1] > mappings
    del executables
    assert footprint()[1] <= mappings
    assert not os.listdir(folders[0])
    assert not folders[1].exists()


def test_a_temporary_file_is_removed(device, folders, no_memfd):
    executables = [prepare(device, saying(word)) for word in (b"this", b"that")]
    assert [ask(device, each) for each in executables] == [b"this", b"that"]
    assert not os.listdir(folders[0])
    assert not folders[1].exists()


def test_a_persistent_file_is_named_by_its_hash_reused_and_repaired(device, folders, no_memfd):
    source = saying(b"kept")
    prepare(device, source, PERSISTENT)
    (file,) = folders[1].iterdir()
    assert file.stem == xxhash.xxh3_128_hexdigest(source.library)
    inode = file.stat().st_ino
    prepare(device, source, PERSISTENT)
    assert file.stat().st_ino == inode
    file.write_bytes(saying(b"!bad").library)
    assert ask(device, prepare(device, source, PERSISTENT)) == b"kept"
    assert list(folders[1].iterdir()) == [file]


def test_older_persistent_files_make_room(device, folders, no_memfd, monkeypatch):
    old, new = saying(b"this"), saying(b"that")
    monkeypatch.setattr("tensmith.hal.drivers.dylib.loader.MOST_CACHED_BYTES", len(new.library))
    prepare(device, old, PERSISTENT)
    os.utime(*folders[1].iterdir(), (0, 0))
    prepare(device, new, PERSISTENT)
    assert [file.read_bytes() for file in folders[1].iterdir()] == [new.library]


def test_an_unusable_cache_folder_is_passed_over(device, folders, no_memfd):
    folders[1].parent.write_text("a file where the folder should be")
    assert ask(device, prepare(device, saying(b"fine"), PERSISTENT)) == b"fine"

"""Lavapipe keeps no data in a pipeline cache, so these tests give it some."""

import ctypes
import os

import pytest
from support.hal_kernels import W
from support.spirv_kernels import pack
from support.vulkan import open_device

from tensmith import hal
from tensmith.hal.drivers.vulkan import Abi, pipeline_cache

LAYOUT = hal.ExecutableLayout((hal.DescriptorSetLayout((W,)),))
PERSISTENT = hal.Caching.ALLOW_PERSISTENT_CACHING | hal.Caching.DEFAULT
DATA = b"compiled pipelines, as a driver would keep them"


class Store:
    """Stands in for a driver whose cache holds `DATA` once it has compiled or been given it."""

    def __init__(self, spy, folder):
        self.folder = folder
        self.given = []
        self._holding = set()
        spy.replace |= {
            "vkCreatePipelineCache": self._create,
            "vkMergePipelineCaches": self._merge,
            "vkCreateComputePipelines": self._compile,
            "vkGetPipelineCacheData": self._read,
        }

    def files(self):
        return sorted(path for path in self.folder.rglob("*") if path.is_file())

    def _create(self, create, device, info, allocator, cache):
        data, info.initialDataSize = ctypes.string_at(info.pInitialData, info.initialDataSize), 0
        create(device, info, allocator, cache)
        self._holding.discard(cache.value)
        if data:
            self.given.append(data)
            self._holding.add(cache.value)

    def _merge(self, merge, device, target, count, source):
        merge(device, target, count, source)
        if source.value in self._holding:
            self._holding.add(target.value)

    def _compile(self, compile, device, cache, *rest):
        compile(device, cache, *rest)
        self._holding.add(cache.value)

    def _read(self, read, device, cache, size, buffer):
        size.value = len(DATA) if cache.value in self._holding else 32
        if buffer:
            buffer.raw = DATA


@pytest.fixture
def store(spy, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return Store(spy, tmp_path / "tensmith")


def prepare(caching=PERSISTENT, name="number", **properties):
    device = open_device()
    for field, value in properties.items():
        setattr(device.logical.physical.properties, field, value)
    device.create_executable_cache().prepare(*pack([name], Abi.DESCRIPTORS), LAYOUT, caching)


def test_a_later_cache_starts_from_the_saved_data_and_leaves_it_alone(store):
    prepare()
    (file,) = store.files()
    assert store.given == []
    inode = file.stat().st_ino
    prepare()
    assert store.given == [DATA]
    assert file.stat().st_ino == inode


def test_files_are_touched_only_with_persistent_caching(store):
    prepare(hal.Caching.DEFAULT)
    assert store.files() == []
    prepare()
    prepare(hal.Caching.DEFAULT)
    assert store.given == []


def test_each_executable_has_its_own_file(store):
    prepare(name="number")
    prepare(name="count")
    assert (len(store.files()), store.given) == (2, [])


def test_the_files_that_were_used_longest_ago_make_room(store, monkeypatch):
    monkeypatch.setattr(pipeline_cache, "MOST_BYTES", 2 * (len(DATA) + 16))
    prepare(driverVersion=1)
    prepare(driverVersion=2)
    first, second = store.files()
    for age, file in enumerate((first, second)):
        os.utime(file, (age, age))
    prepare(driverVersion=1)
    prepare(driverVersion=3)
    assert len(store.files()) == 2 and first.exists() and not second.exists()


@pytest.mark.parametrize(
    "change",
    [{"vendorID": 7}, {"deviceID": 7}, {"driverVersion": 7}, {"pipelineCacheUUID": (7,) * 16}],
    ids=lambda change: next(iter(change)),
)
def test_files_are_keyed_and_a_stale_one_is_ignored(store, change):
    prepare()
    (old,) = store.files()
    prepare(**change)
    (new,) = set(store.files()) - {old}
    new.write_bytes(old.read_bytes())
    prepare(**change)
    assert store.given == []


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"]
)
def test_a_damaged_file_is_ignored_and_replaced(store, damage):
    prepare()
    (file,) = store.files()
    sound = file.read_bytes()
    file.write_bytes(damage(sound))
    prepare()
    assert store.given == []
    assert file.read_bytes() == sound


def test_a_save_that_is_cut_short_leaves_the_old_file_and_no_error(store, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    prepare()
    (file,) = store.files()
    file.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    prepare()
    assert (store.files(), file.read_bytes()) == ([file], b"old")


def test_a_folder_that_cannot_be_made_is_no_error(store):
    store.folder.write_text("in the way")
    prepare()
    assert store.folder.read_text() == "in the way"

"""Where `load` puts a program, and what users are told when that device fails."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.programs import copier, tensor
from support.vulkan import Spy, require_vulkan

import tensmith
from tensmith.formats.program import Program
from tensmith.hal.drivers.cuda import api
from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan import instance
from tensmith.hal.drivers.vulkan.api import check
from tensmith.hal.drivers.vulkan.physical import PhysicalDevice
from tensmith.runtime.devices import families_for, resolve

pytestmark = pytest.mark.usefixtures("no_cuda")

X = np.arange(5, dtype=np.float32)


def program_for(*families):
    program = copier(tensor("x", "float32", "n"))
    (family,) = program.manifest.families
    renamed = tuple(replace(family, name=name) for name in families)
    return Program(replace(program.manifest, families=renamed), program.blobs)


def driver_of(model):
    np.testing.assert_array_equal(model(X), X)
    return model.functions["main"].machine.resources.device.info.driver


@pytest.fixture
def spy(monkeypatch):
    return Spy(monkeypatch)


@pytest.mark.parametrize(
    ("device", "families", "is_gpu", "driver"),
    [
        ("cpu", ("vulkan", "cpu"), True, "dylib"),
        ("vulkan", ("cpu", "vulkan"), False, "vulkan"),
        ("vulkan:0", ("vulkan",), False, "vulkan"),
        ("auto", ("cpu", "vulkan"), True, "vulkan"),
        ("auto", ("cpu", "vulkan"), False, "dylib"),
        ("auto", ("cpu",), True, "dylib"),
        ("auto", ("vulkan",), False, "vulkan"),
    ],
)
def test_the_choice(monkeypatch, device, families, is_gpu, driver):
    require_vulkan()
    monkeypatch.setattr(PhysicalDevice, "is_gpu", is_gpu)
    assert driver_of(tensmith.load(program_for(*families), device)) == driver


@pytest.mark.parametrize(
    ("device", "is_gpu", "families", "first"),
    [
        ("vulkan:1", False, ["vulkan"], "vulkan:1"),
        ("auto", True, ["vulkan", "cpu"], "vulkan:0"),
        ("auto", False, ["cpu"], "cpu:0"),
    ],
)
def test_what_a_source_model_is_compiled_for(monkeypatch, device, is_gpu, families, first):
    require_vulkan()
    monkeypatch.setattr(PhysicalDevice, "is_gpu", is_gpu)
    assert (families_for(device), resolve(device)) == (families, first)


def test_auto_prefers_cuda(fake_cuda, monkeypatch):
    require_vulkan()
    monkeypatch.setattr(PhysicalDevice, "is_gpu", True)
    program = program_for("cpu", "vulkan", "cuda")
    assert (driver_of(tensmith.load(program, "auto")), resolve("auto")) == ("cuda", "cuda:0")
    fake_cuda.failures["cuDevicePrimaryCtxRetain"] = cu.ERROR_OUT_OF_MEMORY
    api.shared_api.cache_clear()
    assert driver_of(tensmith.load(program, "auto")) == "vulkan"


def test_auto_passes_over_a_gpu_that_cannot_be_opened(monkeypatch):
    require_vulkan()
    monkeypatch.setattr(PhysicalDevice, "is_gpu", True)
    monkeypatch.setattr(PhysicalDevice, "create_info", lambda _: check(-3, "vkCreateDevice"))
    assert driver_of(tensmith.load(program_for("cpu", "vulkan"), "auto")) == "dylib"


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("cpu", "no code for 'cpu', only for vulkan"),
        ("vulkan:99", "no Vulkan device 99; the devices are: 0"),
        ("vulkan:first", "unknown device 'vulkan:first'; the choices are cpu, cuda, vulkan"),
    ],
)
def test_a_choice_that_is_not_there(device, message):
    require_vulkan()
    with pytest.raises(tensmith.LoadError, match=message):
        tensmith.load(program_for("vulkan"), device)


def test_without_a_loader(monkeypatch):
    monkeypatch.setattr(instance, "LOADER", "libvulkan-absent.so")
    uncached = instance.shared_instance.__wrapped__
    monkeypatch.setattr("tensmith.hal.drivers.vulkan.device.shared_instance", uncached)
    program = program_for("cpu", "vulkan")
    with pytest.raises(tensmith.LoadError, match=r"loader.* is missing; install .*libvulkan1"):
        tensmith.load(program, "vulkan")
    assert driver_of(tensmith.load(program, "auto")) == "dylib"


def test_without_a_driver(tmp_path):
    require_vulkan()
    program_for("vulkan").save(tmp_path / "copy.tsm")
    command = ["run", tmp_path / "copy.tsm", "--input", "2xf32=1 2", "--device", "vulkan"]
    hidden = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "absent.json"))
    result = subprocess.run(
        [sys.executable, "-m", "tensmith", *command],
        env=os.environ | hidden,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "mesa-vulkan-drivers" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("vkAllocateMemory", vk.ERROR_OUT_OF_DEVICE_MEMORY, "out of memory"),
        ("vkQueueSubmit", vk.ERROR_DEVICE_LOST, "the device was lost"),
    ],
)
def test_a_failure_of_the_device_is_a_run_error(spy, command, code, message):
    model = tensmith.load(program_for("vulkan"), "vulkan")
    spy.replace[command] = lambda *_: check(code, command)
    with pytest.raises(tensmith.RunError, match=message):
        model(X)


def test_a_shape_is_recorded_once_and_outputs_are_not_uploaded(spy):
    model, x = tensmith.load(program_for("vulkan"), "vulkan"), np.arange(10_000, dtype=np.float32)
    for factor in range(3):
        np.testing.assert_array_equal(model(x * factor), x * factor)
    assert (spy.count("vkBeginCommandBuffer"), spy.count("vkQueueSubmit")) == (1, 3)
    assert spy.calls["vkCmdCopyBuffer"][0][-1].size < 1.1 * x.nbytes

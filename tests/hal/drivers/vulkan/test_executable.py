import itertools
import struct
import subprocess

import pytest
from support.hal_kernels import PORTABLE, Kernels, W, download, upload
from support.spirv_kernels import BODIES, assemble, pack, source
from support.tools import require
from support.vulkan import open_device

from tensmith import hal
from tensmith.formats.spirv_module import Matrix
from tensmith.hal.drivers.vulkan import Abi, Kernel, SpirvExecutable
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import check

LAYOUT = hal.ExecutableLayout((hal.DescriptorSetLayout((W,)),))
OBJECTS = ("ShaderModule", "DescriptorSetLayout", "PipelineLayout", "Pipeline")


def variant(*edits):
    """The module of `number`, with pieces of its text replaced."""
    text = source("number", Abi.DESCRIPTORS)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return assemble(text)


def declaring(line):
    return variant(("OpMemoryModel", f"{line}\nOpMemoryModel"))


def prepare(device, code, subgroup_size=0, layout=LAYOUT, **fields):
    kernels = (Kernel("probe", code, subgroup_size),)
    data = SpirvExecutable(Abi.DESCRIPTORS, kernels, **fields).to_bytes()
    return device.create_executable_cache().prepare(Abi.DESCRIPTORS, data, layout)


def test_the_kernels_of_these_tests_are_valid(abi):
    command = [require("spirv-val"), "--target-env", "vulkan1.2", "-"]
    for name in BODIES:
        subprocess.run(command, input=assemble(source(name, abi)), check=True)


def test_each_cache_owns_a_pipeline_cache_and_uses_it_for_every_pipeline(spy, device):
    caches = [device.create_executable_cache() for _ in range(2)]
    first, second = (call[-1] for call in spy.calls["vkCreatePipelineCache"])
    kept = caches[0].prepare(*pack(["number", "count"], Abi.ADDRESSES), LAYOUT)
    caches[1].prepare(*pack(["number"], Abi.DESCRIPTORS), LAYOUT)
    assert [call[1] for call in spy.calls["vkCreateComputePipelines"]] == [first, first, second]
    del caches[0]
    assert [call[1] for call in spy.calls["vkDestroyPipelineCache"]] == [first]
    del caches[0]
    assert (spy.alive("PipelineCache"), spy.alive("Pipeline")) == (0, 2)
    del kept
    assert [spy.alive(kind) for kind in OBJECTS] == [0] * 4


@pytest.mark.parametrize("survivors", [0, 1, 2])
@pytest.mark.parametrize(
    "command", ["DescriptorSetLayout", "PipelineLayout", "ShaderModule", "ComputePipelines"]
)
def test_a_creation_that_fails_halfway_leaks_nothing(spy, device, command, survivors):
    turns, name = itertools.count(), f"vkCreate{command}"

    def fail_once(create, *arguments):
        if next(turns) == survivors:
            check(vk.ERROR_OUT_OF_DEVICE_MEMORY, name)
        return create(*arguments)

    spy.replace[name] = fail_once
    cache = device.create_executable_cache()
    layouts = [hal.ExecutableLayout((hal.DescriptorSetLayout((W,) * n),)) for n in (1, 2, 3)]
    arguments = *pack(["number"] * 3, Abi.DESCRIPTORS), layouts
    with pytest.raises(hal.OutOfMemoryError, match=name) as held:  # Its traceback lives on.
        cache.prepare(*arguments)
    assert [spy.alive(kind) for kind in OBJECTS] == [0] * 4, held
    assert len(cache.prepare(*arguments).entry_points) == 3


def test_each_abi_has_its_own_format(device):
    cache = device.create_executable_cache()
    for abi, name in zip(Abi, ("vulkan-spirv-addresses", "vulkan-spirv-descriptors"), strict=True):
        _, data = pack(["number"], abi)
        assert cache.infer_format(data) == (name, len(data))
    with pytest.raises(hal.InvalidExecutableError, match="got vulkan-spirv-descriptors"):
        cache.prepare("vulkan-spirv-addresses", data, LAYOUT)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda code: b"", "no SPIR-V header"),
        (lambda code: b"\0" + code[1:], "no SPIR-V header"),
        (lambda code: code + b"\0", "no SPIR-V header"),
        (lambda code: code[:-8], "cut short"),
        (lambda code: code[:20] + bytes(4) + code[20:], "has no words"),
        (lambda code: code[:22] + b"\xff\xff" + code[24:], "malformed"),
        (lambda code: code.replace(b"main", b"mane"), 'entry point "main"'),
    ],
)
def test_infer_format_validates_the_modules(device, damage, message):
    data = SpirvExecutable(Abi.DESCRIPTORS, (Kernel("probe", damage(variant())),)).to_bytes()
    with pytest.raises(hal.InvalidExecutableError, match=f"probe is damaged.*{message}"):
        device.create_executable_cache().infer_format(data)


def test_an_executable_needs_an_entry_point(device):
    with pytest.raises(hal.InvalidExecutableError, match="no entry points"):
        device.create_executable_cache().infer_format(pack([], Abi.ADDRESSES)[1])


@pytest.mark.parametrize(
    ("disabled", "lost"),
    [
        ("addresses", Abi.ADDRESSES),
        ("bufferDeviceAddress", Abi.ADDRESSES),
        ("descriptors", Abi.DESCRIPTORS),
    ],
)
def test_only_the_formats_that_are_enabled_can_be_prepared(device, disabled, lost):
    assert all(map(device.create_executable_cache().can_prepare_format, Abi))
    cache = open_device(disabled).create_executable_cache()
    assert [abi for abi in Abi if not cache.can_prepare_format(abi)] == [lost]
    assert cache.infer_format(pack(["number"], lost)[1])[0] == lost
    with pytest.raises(hal.NotFoundError, match=f"format '{lost}'"):
        cache.prepare(*pack(["number"], lost), LAYOUT)


def test_a_feature_that_is_not_enabled_is_lacking(spy):
    with pytest.raises(hal.IncompatibleError, match=r"probe needs .*: shaderInt64$"):
        prepare(open_device("shaderInt64"), variant())
    assert not spy.count("vkCreateShaderModule")


def test_a_misspelt_feature_is_refused():
    with pytest.raises(hal.UsageError, match=r"cannot disable adresses.*choices are addresses"):
        open_device("adresses")


def workgroup_memory(*counts):
    lines = [
        f"""%count{n} = OpConstant %u32 {count}
        %array{n} = OpTypeArray %u64 %count{n}
        %pointer{n} = OpTypePointer Workgroup %array{n}
        %tile{n} = OpVariable %pointer{n} Workgroup
        """
        for n, count in enumerate(counts)
    ]
    return variant(("%main = ", "".join(lines) + "%main = "))


def sized(size):
    return variant(("LocalSize 1 1 1", f"LocalSize {size}"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"code": declaring("OpCapability Geometry")}, "SPIR-V capability 2"),
        (lambda: {"code": declaring('OpExtension "SPV_KHR_ray_query"')}, "SPV_KHR_ray_query"),
        (lambda: {"code": variant().replace(b"\0\5\1\0", b"\0\x09\1\0", 1)}, "SPIR-V 1.9"),
        (lambda: {"code": sized("1 1 99999")}, "99,999 invocations along z"),
        (lambda: {"code": sized("64 64 2")}, "8,192 invocations, where"),
        (lambda: {"code": workgroup_memory(1000, 100_000)}, "808,000 bytes of workgroup memory"),
        (lambda: {"subgroup_size": 3}, "subgroups of 3, where"),
        (lambda: {"abi_version": 2}, "kernel ABI 2"),
    ],
)
def test_needs_are_checked_before_the_driver_sees_a_shader(spy, device, arguments, message):
    with pytest.raises(hal.IncompatibleError, match=message):
        prepare(device, **{"code": variant(), **arguments()})
    assert not spy.count("vkCreateShaderModule")


def test_descriptors_are_limited_and_must_be_in_the_layout(device):
    device.logical.physical.limits.maxPerStageDescriptorStorageBuffers = 4
    with pytest.raises(hal.IncompatibleError, match="5 descriptors, where the limit is 4"):
        prepare(device, variant(), layout=hal.ExecutableLayout((hal.DescriptorSetLayout((W, W)),)))
    with pytest.raises(hal.UsageError, match="declares 4 descriptors, but its layout gives it 3"):
        prepare(device, variant(), layout=hal.ExecutableLayout(()))


def test_the_shapes_of_cooperative_matrices_are_checked(device, monkeypatch):
    """Older assemblers do not know the type, so its words are spliced in before the function."""
    declarations = [
        *(3 << 16 | 22, 900, 16),  # f16
        *(4 << 16 | 21, 901, 32, 1),
        *(4 << 16 | 43, 901, 902, 3),  # the subgroup's scope
        *(4 << 16 | 43, 901, 903, 24),
        *(4 << 16 | 43, 901, 904, 1),  # the use B
        *(7 << 16 | 4456, 905, 900, 902, 903, 903, 904),
    ]
    function = struct.pack("<I", 5 << 16 | 54)
    code = variant().replace(function, struct.pack("<26I", *declarations) + function)
    physical = device.logical.physical
    physical.features |= {"cooperativeMatrix"}
    monkeypatch.setattr(physical, "matrices", lambda: {Matrix("A", 24, 24, "f16")})
    with pytest.raises(hal.IncompatibleError, match="matrices of 24x24xf16 as B"):
        prepare(device, code)


@pytest.mark.parametrize("width", [128, 512])
def test_a_kernel_gets_the_subgroup_size_that_it_asks_for(device, width):
    physical = device.logical.physical
    for size in physical.pinnable_subgroup_sizes(width) or [physical.fixed_subgroup_size()]:
        code = variant(
            ("OpCapability Int64", "OpCapability Int64\nOpCapability GroupNonUniform"),
            ("%push %workgroup", "%size %push %workgroup"),
            ("LocalSize 1 1 1", f"LocalSize {width} 1 1"),
            ("OpDecorate", "OpDecorate %size BuiltIn SubgroupSize\nOpDecorate"),
            ("%main = ", "%in = OpTypePointer Input %u32\n%size = OpVariable %in Input\n%main = "),
            ("OpIAdd %u32 %old %step", "OpLoad %u32 %size"),
        )
        commands, out = device.create_command_buffer(), upload(device, [0])
        commands.dispatch(prepare(device, code, size), 0, (1, 1, 1), [hal.BufferRef(out)])
        commands.finish()
        device.queues[0].execute(commands)
        assert download(out) == [size]


def test_objects_work_with_their_own_device_alone(device):
    other = Kernels(open_device(), PORTABLE)
    mine, theirs = Kernels(device), upload(other.device, [0])
    for attempt in (
        lambda: mine.record("number", 1, [theirs]),
        lambda: other.dispatch(device.create_command_buffer(), "fail", 1, [], [0]),
        lambda: device.queues[0].execute(other.record("fail", 1, [], [0])),
        lambda: device.queues[0].execute(mine.record("number", 1, [0]), [theirs]),
    ):
        with pytest.raises(hal.UsageError, match=r"(this|another) device"):
            attempt()

"""The Vulkan driver's version of the kernels that hal_kernels.py describes, in SPIR-V assembly."""

import re
import subprocess
from functools import cache

from support.tools import require

from tensmith.formats import spirv
from tensmith.formats.spirv import Abi, Kernel, SpirvExecutable

# In a body, `%p = AT type buffer index` points at an element of a buffer, by its number in the ABI.
# The type is u32 or u64. %x, %y and %z are the workgroup's, and %width and %height count them.
BODIES = {
    "add": """
        %count = PUSHED 0
        %limit = OpUConvert %u32 %count
        %inside = OpULessThan %bool %x %limit
        OpSelectionMerge %end None
        OpBranchConditional %inside %then %end
        %then = OpLabel
        %pa = AT u32 3 %x
        %pb = AT u32 4 %x
        %out = AT u32 5 %x
        %a = OpLoad %u32 %pa
        %b = OpLoad %u32 %pb
        %sum = OpIAdd %u32 %a %b
        OpStore %out %sum
        OpBranch %end
        %end = OpLabel
    """,
    "number": """
        %planes = OpIMul %u32 %z %height
        %row = OpIAdd %u32 %planes %y
        %rows = OpIMul %u32 %row %width
        %id = OpIAdd %u32 %rows %x
        %out = AT u32 3 %id
        %old = OpLoad %u32 %out
        %step = OpIAdd %u32 %id %c1
        %new = OpIAdd %u32 %old %step
        OpStore %out %new
    """,
    "mirror": """
        %last = OpISub %u32 %width %c1
        %across = OpISub %u32 %last %x
        %source = AT u32 3 %across
        %out = AT u32 4 %x
        %old = OpLoad %u32 %source
        %new = OpIAdd %u32 %old %c1
        OpStore %out %new
    """,
    "constants": """
        %first = PUSHED 0
        %second = PUSHED 1
        %third = PUSHED 2
        %is_first = OpIEqual %bool %x %c0
        %is_second = OpIEqual %bool %x %c1
        %later = OpSelect %u64 %is_second %second %third
        %value = OpSelect %u64 %is_first %first %later
        %out = AT u64 3 %x
        OpStore %out %value
    """,
    "parameters": """
        %source = AT u64 1 %x
        %out = AT u64 3 %x
        %value = OpLoad %u64 %source
        OpStore %out %value
    """,
    "fail": """
        %wide = PUSHED 0
        %failure = OpUConvert %u32 %wide
        %status = AT u32 0 %c0
        OpStore %status %failure
    """,
    # The rest are for the driver's own tests.
    "spilled": """ ; out[x] = constants[13 + x], in int64
        %source = AT u64 2 %x
        %out = AT u64 3 %x
        %value = OpLoad %u64 %source
        OpStore %out %value
    """,
    "count": """ ; out[x + y + z] += 1
        %part = OpIAdd %u32 %x %y
        %id = OpIAdd %u32 %part %z
        %out = AT u32 3 %id
        %old = OpLoad %u32 %out
        %new = OpIAdd %u32 %old %c1
        OpStore %out %new
    """,
    "pick": """ ; out[0] = source[constant]
        %wide = PUSHED 0
        %index = OpUConvert %u32 %wide
        %source = AT u32 3 %index
        %out = AT u32 4 %c0
        %value = OpLoad %u32 %source
        OpStore %out %value
    """,
}

_MODULE = """
OpCapability Shader
OpCapability Int64
{capabilities}
OpMemoryModel {addressing} GLSL450
OpEntryPoint GLCompute %main "main" %push %workgroup %workgroups {interface}
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %workgroup BuiltIn WorkgroupId
OpDecorate %workgroups BuiltIn NumWorkgroups
OpDecorate %u32s ArrayStride 4
OpDecorate %u64s ArrayStride 8
OpDecorate %u32_block Block
OpDecorate %u64_block Block
OpMemberDecorate %u32_block 0 Offset 0
OpMemberDecorate %u64_block 0 Offset 0
OpDecorate %base ArrayStride 4
OpDecorate %slots ArrayStride 8
OpDecorate %pushed Block
OpMemberDecorate %pushed 0 Offset {spirv.TABLE_OFFSET}
OpMemberDecorate %pushed 1 Offset {spirv.WORKGROUP_BASE_OFFSET}
OpMemberDecorate %pushed 2 Offset {spirv.CONSTANTS_OFFSET}
{decorations}
%void = OpTypeVoid
%signature = OpTypeFunction %void
%bool = OpTypeBool
%u32 = OpTypeInt 32 0
%u64 = OpTypeInt 64 0
{constants}
%u32x3 = OpTypeVector %u32 3
%u32s = OpTypeRuntimeArray %u32
%u64s = OpTypeRuntimeArray %u64
%u32_block = OpTypeStruct %u32s
%u64_block = OpTypeStruct %u64s
%u32_buffer = OpTypePointer {storage} %u32_block
%u64_buffer = OpTypePointer {storage} %u64_block
%u32_element = OpTypePointer {storage} %u32
%u64_element = OpTypePointer {storage} %u64
%base = OpTypeArray %u32 %c3
%slots = OpTypeArray %u64 %c3
%pushed = OpTypeStruct %u64 %base %slots
%push_pointer = OpTypePointer PushConstant %pushed
%pushed_u32 = OpTypePointer PushConstant %u32
%pushed_u64 = OpTypePointer PushConstant %u64
%input = OpTypePointer Input %u32x3
%push = OpVariable %push_pointer PushConstant
%workgroup = OpVariable %input Input
%workgroups = OpVariable %input Input
{variables}
%main = OpFunction %void None %signature
%entry = OpLabel
%ids = OpLoad %u32x3 %workgroup
%counts = OpLoad %u32x3 %workgroups
%width = OpCompositeExtract %u32 %counts 0
%height = OpCompositeExtract %u32 %counts 1
{body}
OpReturn
OpFunctionEnd
"""
_AXIS = """
%{0}_in_piece = OpCompositeExtract %u32 %ids {1}
%{0}_at = OpAccessChain %pushed_u32 %push %c1 %c{1}
%{0}_base = OpLoad %u32 %{0}_at
%{0} = OpIAdd %u32 %{0}_in_piece %{0}_base
"""
_PUSHED = r"""
%\1_at = OpAccessChain %pushed_u64 %push %c2 %c\2
%\1 = OpLoad %u64 %\1_at
"""
_AT = r"%(\w+) = AT (\w+) (\d) (%\w+)"
_BY_DESCRIPTOR = r"%\1 = OpAccessChain %\2_element %buffer\3 %c0 \4"
_BY_ADDRESS = r"""
%\1_table_at = OpAccessChain %pushed_u64 %push %c0
%\1_table_address = OpLoad %u64 %\1_table_at
%\1_table = OpConvertUToPtr %u64_buffer %\1_table_address
%\1_entry = OpAccessChain %u64_element %\1_table %c0 %c\3
%\1_address = OpLoad %u64 %\1_entry Aligned 8
%\1_buffer = OpConvertUToPtr %\2_buffer %\1_address
%\1 = OpAccessChain %\2_element %\1_buffer %c0 \4
"""


def source(name, abi):
    """The whole module of one of `BODIES`."""
    body = re.sub(r"%(\w+) = PUSHED (\d)", _PUSHED, BODIES[name])
    pointers = re.findall(_AT, body)
    parts = {"capabilities": "", "interface": "", "decorations": "", "variables": ""}
    if abi is Abi.ADDRESSES:
        for pointer, type, _, _ in pointers:
            access = rf"(OpLoad %\w+ %{pointer}|OpStore %{pointer} %\w+)$"
            body = re.sub(access, rf"\1 Aligned {int(type[1:]) // 8}", body, flags=re.M)
        body = re.sub(_AT, _BY_ADDRESS, body)
        parts["capabilities"] = "OpCapability PhysicalStorageBufferAddresses"
        parts |= {"addressing": "PhysicalStorageBuffer64", "storage": "PhysicalStorageBuffer"}
    else:
        body = re.sub(_AT, _BY_DESCRIPTOR, body)
        for _, type, number, _ in pointers:
            buffer = f"%buffer{number}"
            parts["interface"] += f" {buffer}"
            parts["decorations"] += f"OpDecorate {buffer} DescriptorSet 0\n"
            parts["decorations"] += f"OpDecorate {buffer} Binding {number}\n"
            parts["variables"] += f"{buffer} = OpVariable %{type}_buffer StorageBuffer\n"
        parts |= {"addressing": "Logical", "storage": "StorageBuffer"}
    axes = "".join(_AXIS.format(axis, number) for number, axis in enumerate("xyz"))
    constants = "\n".join(f"%c{value} = OpConstant %u32 {value}" for value in range(6))
    return _MODULE.format(spirv=spirv, constants=constants, body=axes + body, **parts)


@cache
def assemble(text):
    command = [require("spirv-as"), "--target-env", "vulkan1.2", "-", "-o", "-"]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


def pack(names, abi):
    kernels = tuple(Kernel(name, assemble(source(name, abi))) for name in names)
    return str(abi), SpirvExecutable(abi, kernels).to_bytes()


def executable(device, names):
    """In the first ABI that the device has."""
    return pack(names, next(abi for abi in Abi if abi.name.lower() in device.info.features))

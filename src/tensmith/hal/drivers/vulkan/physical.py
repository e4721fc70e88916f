"""What a device can do, before it is opened."""

import ctypes
from collections.abc import Collection, Iterator
from typing import Any

from tensmith.formats.spirv import Abi
from tensmith.formats.spirv_module import SUBGROUP_FEATURES, Matrix
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import enumerate_all
from tensmith.hal.drivers.vulkan.instance import API_VERSION, Instance
from tensmith.hal.drivers.vulkan.struct import Struct
from tensmith.hal.errors import HalError

# The features that are enabled wherever they exist: their structure, its extension, their names.
_FEATURES: tuple[tuple[type[Struct], str, str], ...] = (
    (vk.PhysicalDeviceFeatures2, "", "shaderFloat64 shaderInt16 shaderInt64"),
    (
        vk.PhysicalDeviceVulkan11Features,
        "",
        "storageBuffer16BitAccess storagePushConstant16 uniformAndStorageBuffer16BitAccess",
    ),
    (
        vk.PhysicalDeviceVulkan12Features,
        "",
        "bufferDeviceAddress scalarBlockLayout shaderBufferInt64Atomics shaderFloat16 shaderInt8 "
        "shaderSubgroupExtendedTypes storageBuffer8BitAccess storagePushConstant8 "
        "timelineSemaphore uniformAndStorageBuffer8BitAccess vulkanMemoryModel "
        "vulkanMemoryModelDeviceScope",
    ),
    (
        vk.PhysicalDeviceSubgroupSizeControlFeatures,
        "VK_EXT_subgroup_size_control",
        "computeFullSubgroups subgroupSizeControl",
    ),
    (
        vk.PhysicalDeviceShaderIntegerDotProductFeatures,
        "VK_KHR_shader_integer_dot_product",
        "shaderIntegerDotProduct",
    ),
    (
        vk.PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR,
        "VK_KHR_workgroup_memory_explicit_layout",
        "workgroupMemoryExplicitLayout workgroupMemoryExplicitLayout8BitAccess "
        "workgroupMemoryExplicitLayout16BitAccess",
    ),
    (
        vk.PhysicalDeviceCooperativeMatrixFeaturesKHR,
        "VK_KHR_cooperative_matrix",
        "cooperativeMatrix",
    ),
)
HOST_IMPORT = "externalMemoryHost"
"""Our name for an extension that has no feature flag."""
_HOST_IMPORT_EXTENSION = "VK_EXT_external_memory_host"
_PORTABILITY_SUBSET = "VK_KHR_portability_subset"  # It must be enabled where it exists.
_BEST_FIRST = (
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.PHYSICAL_DEVICE_TYPE_OTHER,
    vk.PHYSICAL_DEVICE_TYPE_CPU,
)
_COMPONENTS = {
    vk.COMPONENT_TYPE_FLOAT16_KHR: "f16",
    vk.COMPONENT_TYPE_FLOAT32_KHR: "f32",
    vk.COMPONENT_TYPE_FLOAT64_KHR: "f64",
    vk.COMPONENT_TYPE_SINT8_KHR: "i8",
    vk.COMPONENT_TYPE_UINT8_KHR: "i8",
    vk.COMPONENT_TYPE_SINT32_KHR: "i32",
    vk.COMPONENT_TYPE_UINT32_KHR: "i32",
}

_FLOAT_CONTROLS = [
    name
    for name, *_ in vk.PhysicalDeviceVulkan12Properties._fields_
    if name.endswith(("Float16", "Float32", "Float64"))
]
OPTIONAL = frozenset(
    {
        *(abi.name.lower() for abi in Abi),
        *(name for _, _, names in _FEATURES for name in names.split()),
        *SUBGROUP_FEATURES,
        *_FLOAT_CONTROLS,
        HOST_IMPORT,
    }
    - {"timelineSemaphore"}
)
"""The ABIs and features that can be disabled."""


class PhysicalDevice:
    """A device of Vulkan 1.2 or later. `disabled` names features and ABIs to do without."""

    def __init__(self, instance: Instance, handle: int, disabled: Collection[str]) -> None:
        self.instance, self.handle = instance, handle
        api = instance.api
        listed = enumerate_all(
            api.vkEnumerateDeviceExtensionProperties, vk.ExtensionProperties, handle, None
        )
        self._extensions = {each.extensionName.decode() for each in listed}
        self._query_properties()
        self.memory = vk.PhysicalDeviceMemoryProperties()
        api.vkGetPhysicalDeviceMemoryProperties(handle, self.memory)
        self.queue_family, self.timestamp_bits = next(_compute_queues(instance, handle))
        self.features = frozenset(
            {*self._query_features(), *self._abilities()}.difference(disabled)
        )
        abis = {abi for abi in Abi if abi.name.lower() not in disabled}
        self.abis = abis if "bufferDeviceAddress" in self.features else abis - {Abi.ADDRESSES}

    @property
    def is_gpu(self) -> bool:
        return bool(self.properties.deviceType != vk.PHYSICAL_DEVICE_TYPE_CPU)

    def device_type(self, allowed: int = -1) -> int:
        """The type of memory, among the bits of `allowed`, for what kernels use."""
        return self._memory_type(allowed, vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT)

    def host_type(self, allowed: int) -> int:
        """The same for what the host uses. It reads uncached memory very slowly."""
        mapped = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
        return self._memory_type(allowed, mapped | vk.MEMORY_PROPERTY_HOST_CACHED_BIT, mapped)

    def memory_bytes(self) -> int:
        type = self.memory.memoryTypes[self.device_type()]
        return int(self.memory.memoryHeaps[type.heapIndex].size)

    def pinnable_subgroup_sizes(self, invocations: int) -> set[int]:
        """The sizes that a pipeline can ask for, if its workgroups have so many invocations."""
        control = self._size_control
        for_compute = control.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT
        if not (for_compute and "subgroupSizeControl" in self.features):
            return set()
        least = max(control.minSubgroupSize, invocations / control.maxComputeWorkgroupSubgroups)
        return {1 << bit for bit in range(8) if least <= 1 << bit <= control.maxSubgroupSize}

    def fixed_subgroup_size(self) -> int | None:
        """The size that subgroups have unasked, unless the device picks one for each pipeline."""
        control = self._size_control
        varies = control.minSubgroupSize != control.maxSubgroupSize
        return None if varies else int(self.properties11.subgroupSize)

    def matrices(self) -> set[Matrix]:
        """The cooperative matrices that subgroups can multiply."""
        if "cooperativeMatrix" not in self.features:
            return set()
        query = self.instance.api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR
        return {
            Matrix(use, rows, columns, _COMPONENTS.get(component, ""))
            for each in enumerate_all(query, vk.CooperativeMatrixPropertiesKHR, self.handle)
            if each.scope == vk.SCOPE_SUBGROUP_KHR
            for use, rows, columns, component in (
                ("A", each.MSize, each.KSize, each.AType),
                ("B", each.KSize, each.NSize, each.BType),
                ("accumulator", each.MSize, each.NSize, each.CType),
            )
        }

    def create_info(self) -> vk.DeviceCreateInfo:
        """Asks for one queue and for `features`."""
        extensions, structs = self._extensions & {_PORTABILITY_SUBSET}, []
        for kind, extension, names in _FEATURES:
            if wanted := self.features.intersection(names.split()):
                structs.append(kind())
                if extension:
                    extensions.add(extension)
                for name in wanted:
                    setattr(_flags(structs[-1]), name, True)
        if HOST_IMPORT in self.features:
            extensions.add(_HOST_IMPORT_EXTENSION)
        queue = vk.DeviceQueueCreateInfo(queueFamilyIndex=self.queue_family, pQueuePriorities=[1.0])
        info = vk.DeviceCreateInfo(
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=[each.encode() for each in extensions],
        )
        for struct in structs:
            info.extend(struct)
        return info

    def _memory_type(self, allowed: int, *choices: int) -> int:
        """The first type with the best flags: Vulkan lists the plainest and fastest first."""
        for flags in choices:
            for index, type in enumerate(self.memory.memoryTypes[: self.memory.memoryTypeCount]):
                if allowed >> index & 1 and type.propertyFlags & flags == flags:
                    return index
        raise HalError("the device has no suitable type of memory")

    def _query_properties(self) -> None:
        self.properties11 = vk.PhysicalDeviceVulkan11Properties()
        self.properties12 = vk.PhysicalDeviceVulkan12Properties()
        self._size_control = vk.PhysicalDeviceSubgroupSizeControlProperties()
        query = vk.PhysicalDeviceProperties2(pNext=self.properties11)
        query.extend(self.properties12)
        if "VK_EXT_subgroup_size_control" in self._extensions:
            query.extend(self._size_control)
        self.instance.api.vkGetPhysicalDeviceProperties2(self.handle, query)
        self.properties = query.properties
        self.limits = query.properties.limits

    def _query_features(self) -> list[str]:
        known = {"", *self._extensions}
        groups = [(kind(), names) for kind, extension, names in _FEATURES if extension in known]
        root = groups[0][0]
        for struct, _ in groups[1:]:
            root.extend(struct)
        self.instance.api.vkGetPhysicalDeviceFeatures2(self.handle, root)
        pairs = ((struct, name) for struct, names in groups for name in names.split())
        return [name for struct, name in pairs if getattr(_flags(struct), name)]

    def _abilities(self) -> Iterator[str]:
        """What Vulkan lists as properties and extensions, with no flag to set."""
        if _HOST_IMPORT_EXTENSION in self._extensions:
            yield HOST_IMPORT
        for bit, name in enumerate(SUBGROUP_FEATURES):
            if self.properties11.subgroupSupportedOperations >> bit & 1:
                yield name
        yield from (name for name in _FLOAT_CONTROLS if getattr(self.properties12, name))


def find_devices(instance: Instance, disabled: Collection[str]) -> list[PhysicalDevice]:
    """The devices that are usable, best first."""
    instance.check_not_forked()
    devices = []
    for handle in enumerate_all(
        instance.api.vkEnumeratePhysicalDevices, ctypes.c_void_p, instance.handle
    ):
        properties = vk.PhysicalDeviceProperties()
        instance.api.vkGetPhysicalDeviceProperties(handle, properties)
        if properties.apiVersion >= API_VERSION and any(_compute_queues(instance, handle)):
            devices.append(PhysicalDevice(instance, handle, disabled))
    return sorted(devices, key=lambda device: _BEST_FIRST.index(device.properties.deviceType))


def _compute_queues(instance: Instance, handle: int) -> Iterator[tuple[int, int]]:
    """The number of each family that computes, and the bits in its timestamps."""
    query = instance.api.vkGetPhysicalDeviceQueueFamilyProperties
    for index, family in enumerate(enumerate_all(query, vk.QueueFamilyProperties, handle)):
        if family.queueFlags & vk.QUEUE_COMPUTE_BIT:
            yield index, family.timestampValidBits


def _flags(struct: Struct) -> Any:
    """The features of Vulkan 1.0 lie one level down."""
    return struct.features if isinstance(struct, vk.PhysicalDeviceFeatures2) else struct

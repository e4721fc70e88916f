"""What the driver uses of CUDA's driver API. Names are those of `cuda.h`, without their prefix."""

from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from ctypes import c_void_p as Pointer
from typing import Any

ERROR_OUT_OF_MEMORY = 2
ERROR_NOT_INITIALIZED = 3
ERROR_NO_DEVICE = 100
ERROR_INVALID_IMAGE = 200
ERROR_INVALID_PTX = 218
ERROR_UNSUPPORTED_PTX_VERSION = 222
ERROR_ILLEGAL_ADDRESS = 700
ERROR_LAUNCH_TIMEOUT = 702
ERROR_ASSERT = 710
ERROR_HARDWARE_STACK_ERROR = 714
ERROR_LAUNCH_FAILED = 719

DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
POINTER_ATTRIBUTE_MEMORY_TYPE = 2
POINTER_ATTRIBUTE_RANGE_START_ADDR = 11
POINTER_ATTRIBUTE_RANGE_SIZE = 12
MEMORYTYPE_HOST = 1
LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4
JIT_ERROR_LOG_BUFFER = 5
JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1
GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1
STREAM_NON_BLOCKING = 1
STREAM_LEGACY = 1
EVENT_DEFAULT = 0
EVENT_DISABLE_TIMING = 2


class KernelNodeParams(Structure):
    _fields_ = (
        ("func", Pointer),
        ("gridDimX", c_uint * 3),
        ("blockDimX", c_uint * 3),
        ("sharedMemBytes", c_uint),
        ("kernelParams", Pointer),
        ("extra", Pointer),
        ("kern", Pointer),
        ("ctx", Pointer),
    )


class LaunchAttribute(Structure):
    _fields_ = (("id", c_int), ("pad", c_int), ("value", c_uint * 16))


class LaunchConfig(Structure):
    _fields_ = (
        ("gridDimX", c_uint * 3),
        ("blockDimX", c_uint * 3),
        ("sharedMemBytes", c_uint),
        ("hStream", Pointer),
        ("attrs", POINTER(LaunchAttribute)),
        ("numAttrs", c_uint),
    )


class GraphEdgeData(Structure):
    _fields_ = (
        ("from_port", c_ubyte),
        ("to_port", c_ubyte),
        ("type", c_ubyte),
        ("reserved", c_ubyte * 5),
    )


_INT, _HANDLE, _UINTS, _WORDS = POINTER(c_int), POINTER(Pointer), POINTER(c_uint), POINTER(c_uint64)
_NODE = _HANDLE, Pointer, _HANDLE, c_size_t
_TENSOR = Pointer, c_int, c_uint, Pointer, _WORDS, _WORDS
_LAYOUT = _UINTS, c_int, c_int, c_int, c_int

FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_INT,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGet": (_INT, c_int),
    "cuDeviceGetName": (Pointer, c_int, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuCtxPushCurrent_v2": (Pointer,),
    "cuCtxPopCurrent_v2": (_HANDLE,),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (_HANDLE, c_size_t),
    "cuMemFree_v2": (Pointer,),
    "cuMemHostAlloc": (_HANDLE, c_size_t, c_uint),
    "cuMemFreeHost": (Pointer,),
    "cuMemHostRegister_v2": (Pointer, c_size_t, c_uint),
    "cuMemHostUnregister": (Pointer,),
    "cuMemcpyAsync": (Pointer, Pointer, c_size_t, Pointer),
    "cuPointerGetAttributes": (c_uint, _INT, _HANDLE, Pointer),
    "cuStreamCreate": (_HANDLE, c_uint),
    "cuStreamDestroy_v2": (Pointer,),
    "cuStreamSynchronize": (Pointer,),
    "cuStreamWaitEvent": (Pointer, Pointer, c_uint),
    "cuEventCreate": (_HANDLE, c_uint),
    "cuEventDestroy_v2": (Pointer,),
    "cuEventRecord": (Pointer, Pointer),
    "cuEventElapsedTime": (POINTER(c_float), Pointer, Pointer),
    "cuLibraryLoadData": (_HANDLE, c_char_p, _INT, _HANDLE, c_uint, _INT, _HANDLE, c_uint),
    "cuLibraryGetModule": (_HANDLE, Pointer),
    "cuLibraryUnload": (Pointer,),
    "cuModuleGetFunction": (_HANDLE, Pointer, c_char_p),
    "cuFuncSetAttribute": (Pointer, c_int, c_int),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": (_INT, Pointer, c_int, c_size_t),
    "cuOccupancyMaxActiveClusters": (_INT, Pointer, POINTER(LaunchConfig)),
    "cuTensorMapEncodeTiled": (*_TENSOR, _UINTS, *_LAYOUT),
    "cuTensorMapEncodeIm2col": (*_TENSOR, _INT, _INT, c_uint, c_uint, *_LAYOUT),
    "cuGraphCreate": (_HANDLE, c_uint),
    "cuGraphDestroy": (Pointer,),
    "cuGraphAddKernelNode_v2": (*_NODE, POINTER(KernelNodeParams)),
    "cuGraphAddEventRecordNode": (*_NODE, Pointer),
    "cuGraphAddDependencies": (Pointer, _HANDLE, _HANDLE, c_size_t),
    "cuGraphAddDependencies_v2": (Pointer, _HANDLE, _HANDLE, POINTER(GraphEdgeData), c_size_t),
    "cuGraphKernelNodeSetAttribute": (Pointer, c_int, _UINTS),
    "cuGraphInstantiateWithFlags": (_HANDLE, Pointer, c_uint64),
    "cuGraphExecDestroy": (Pointer,),
    "cuGraphExecKernelNodeSetParams_v2": (Pointer, Pointer, POINTER(KernelNodeParams)),
    "cuGraphLaunch": (Pointer, Pointer),
}
"""The parameters of each. All return a `CUresult`."""

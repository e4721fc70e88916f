import ctypes
import os
import re
from pathlib import Path

import pytest
from support.hal_kernels import compile_c

from tensmith.hal.drivers.cuda import binding as cu

HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "cuda.h")
STRUCTURES = {
    "CUDA_KERNEL_NODE_PARAMS_v2": cu.KernelNodeParams,
    "CUlaunchAttribute": cu.LaunchAttribute,
    "CUlaunchConfig": cu.LaunchConfig,
    "CUgraphEdgeData": cu.GraphEdgeData,
}


def facts():
    for name, value in vars(cu).items():
        if type(value) is int:
            yield f"(long long){'CUDA' if name.startswith('ERROR') else 'CU'}_{name} == {value}"
    for name, structure in STRUCTURES.items():
        yield f"sizeof({name}) == {ctypes.sizeof(structure)}"
        for field, _ in structure._fields_:
            yield f"offsetof({name}, {field}) == {getattr(structure, field).offset}"


@pytest.mark.skipif(not HEADER.exists(), reason="CUDA's toolkit is not installed")
def test_it_agrees_with_the_header():
    checks = [f'_Static_assert({fact}, "");' for fact in facts()]
    assert compile_c("\n".join(["#include <stddef.h>", f'#include "{HEADER}"', *checks]))
    declared = re.findall(r"CUDAAPI (cu\w+)\(([^)]*)\)", HEADER.read_text())
    counts = {(name, 0 if text == "void" else text.count(",") + 1) for name, text in declared}
    for name, parameters in cu.FUNCTIONS.items():
        assert (re.sub("_v2|WithFlags", "", name), len(parameters)) in counts

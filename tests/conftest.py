import gc
import os

import pytest
from hypothesis import settings

# Property tests give the same verdict on every run, however busy the machine is.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

pytest.register_assert_rewrite("support")

# Any message of the Khronos validation layer then fails the call that caused it.
os.environ.setdefault("TENSMITH_VULKAN_VALIDATION", "1")

# Merely importing ONNX Runtime would report to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers fill the cores already, and the idle threads of NumPy's BLAS would spin on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """Every full collection would go over all tests, and over PyTorch's and JAX's modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSMITH_COMPILE_CACHE", str(tmp_path_factory.mktemp("programs")))
        patch.delenv("TENSMITH_COMPILE_CACHE_MB", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def kernels_made_in_this_process():
    """Worker processes would not see what a test has patched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensmith.compiler.codegen.kernels.cores_here", lambda: 1)
        yield


@pytest.fixture
def cuda_card():
    from support.devices import require_device

    require_device("cuda")


def pytest_generate_tests(metafunc):
    if "each_gpu" in metafunc.fixturenames:
        from support import gpu

        metafunc.parametrize("each_gpu", gpu.each_gpu(), indirect=True)


@pytest.fixture
def each_gpu(request, monkeypatch):
    """Runs a test on Vulkan, and on each variant for CUDA. It gives the family's name."""
    from support import gpu

    gpu.choose(request.param, monkeypatch)
    return gpu.chosen.family


@pytest.fixture
def fake_cuda():
    from support.fake_cuda import FakeCuda

    with FakeCuda().installed() as fake:
        yield fake


@pytest.fixture
def no_cuda():
    """A machine without NVIDIA's driver, whatever this one has."""
    from support.fake_cuda import in_place_of_cuda

    with in_place_of_cuda(side_effect=OSError("no such file")):
        yield


@pytest.fixture(params=["cuda_card", "fake_cuda"])
def cuda(request):
    """Runs a test on a real card, and gives None; and again on the imitation, and gives that."""
    return request.getfixturevalue(request.param)

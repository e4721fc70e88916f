"""PyTorch's modules and tensors on a CUDA device."""

from functools import partial

import pytest
import torch
from support.torch_models import Formula, noise
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import tensmith
from tensmith import torch_backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")
attention = nn.functional.scaled_dot_product_attention
close = partial(torch.testing.assert_close, rtol=1e-2, atol=1e-2)  # PyTorch convolves in TF32.


@pytest.fixture(autouse=True)
def devices(monkeypatch):
    """Lists where each program is loaded, and lets no op run in eager mode."""
    loaded = []

    def load(program, device, threads):
        loaded.append(device)
        return tensmith.load(program, device)

    torch._dynamo.reset()
    monkeypatch.setattr(torch_backend, "load", load)
    monkeypatch.delattr(torch_backend, "_broken")
    with torch.no_grad():
        yield loaded


def compiled(module):
    return torch.compile(module, backend=torch_backend.compile_graph)


def convolution():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(2), nn.Linear(36, 5)
    return nn.Sequential(*layers).cuda().eval()


def test_a_module_runs_on_its_card_and_follows_its_weights(devices):
    module, x = convolution(), noise(2, 3, 8, 8).cuda()
    fast = compiled(module)
    for view in (x, x, x.transpose(2, 3)):
        close(fast(view), module(view))
    module[4].bias.data.add_(1)
    close(fast(x), module(x))
    assert set(devices) == {"cuda:0"}


def test_each_result_lies_where_it_would_in_eager_mode(devices):
    def mixed(x, y):
        return (x * y).T, x.sum().cpu(), y + 1, x.add_(1)

    x, y = noise(4, 3).cuda(), noise()
    close(compiled(mixed)(x.clone(), y), mixed(x.clone(), y), check_stride=True)
    assert devices == ["cuda:0"]


@pytest.mark.parametrize("backend", ["FLASH", "EFFICIENT", "CUDNN"])
def test_each_of_the_kernels_of_attention(backend):
    q, k, v = (noise(2, 4, 64, 64, dtype=torch.float16, seed=n).cuda() for n in range(3))
    masks = [] if backend == "FLASH" else [{"attn_mask": noise(64, 64).cuda() > -1}]
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        for options in [{"is_causal": True, "scale": 0.1}, *masks]:
            function = Formula(partial(attention, **options))
            close(compiled(function)(q, k, v), function(q, k, v))


def test_flash_attention_lines_up_the_last_query_with_the_last_key():
    def flash(q, k):
        return torch.ops.aten._scaled_dot_product_flash_attention(q, k, k, 0.0, True)[0]

    q, k = (noise(2, 4, length, 64, dtype=torch.float16).cuda() for length in (16, 64))
    close(compiled(flash)(q, k), flash(q, k))


def test_a_module_on_a_card_compiles_ahead_of_time():
    encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).cuda().eval()
    for module, x in (convolution(), noise(2, 3, 8, 8)), (encoder, noise(2, 16, 64)):
        program = tensmith.compile(module, [x.cuda()], targets="cuda")
        close(torch.from_dlpack(tensmith.load(program, "cuda")(x.cuda())), module(x.cuda()))

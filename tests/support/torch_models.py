"""Holding compiled PyTorch models against eager mode."""

import torch
from torch.utils import _pytree as pytree

import tensmith
from tensmith.compiler.frontends.torch.arrays import as_torch


class Formula(torch.nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)
        self.eval()

    def forward(self, *args):
        return self.function(*args)


def noise(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def assert_matches(model, module, *args, tolerance=1e-5, **kwargs):
    """Types and shapes must agree too."""
    inputs = [x for x in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    results = model(*inputs)
    with torch.no_grad():
        expected = [y for y in pytree.tree_leaves(module(*args, **kwargs)) if y is not None]
    results = results if isinstance(results, tuple) else [results]
    for spec, got, wanted in zip(model.outputs, results, expected, strict=True):
        wanted = torch.as_tensor(wanted)
        slack = max(tolerance, torch.finfo(wanted.dtype).eps) if wanted.is_floating_point() else 0
        torch.testing.assert_close(
            as_torch(got),
            wanted,
            rtol=slack,
            atol=slack,
            equal_nan=True,
            msg=lambda text, name=spec.name: f"{name}: {text}",
        )


def check(module, *args, shapes=None, tolerance=1e-5):
    module = module if isinstance(module, torch.nn.Module) else Formula(module)
    model = tensmith.load(tensmith.compile(module, args, shapes=shapes), threads=1)
    assert_matches(model, module, *args, tolerance=tolerance)
    return model

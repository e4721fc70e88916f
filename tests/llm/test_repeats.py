"""Remembered shapes are those that PyTorch works out."""

import torch
from support.torch_models import Formula, noise
from torch._subclasses import FakeTensorMode
from torch.export import Dim

from tensmith.llm.pretrained.repeats import shapes_remembered


def layers(count):
    def forward(x):
        for _ in range(count):
            x = torch.cat([x[:, :2] * 2, x.t().contiguous().t()[:, 2:]], 1)
        return x, x.long() * 2, x.long() * 2.0, x.t() * 2, x.nonzero(), (-x).nonzero()

    return Formula(forward)


def export(module):
    return torch.export.export(module, (noise(3, 5),), dynamic_shapes=(({0: Dim.DYNAMIC},),))


def layouts(program):
    values = (node.meta.get("val") for node in program.graph.nodes)
    return [str((x.dtype, x.shape, x.stride())) for x in values if torch.is_tensor(x)]


def test_further_layers_get_the_same_shapes_for_nothing(monkeypatch):
    expected, work_out, counts = layouts(export(layers(3))), FakeTensorMode._dispatch_impl, []

    def counted(mode, op, *arguments):
        counts[-1] += op is torch.ops.aten.cat.default
        return work_out(mode, op, *arguments)

    monkeypatch.setattr(FakeTensorMode, "_dispatch_impl", counted)
    for count in (2, 3):
        counts.append(0)
        with shapes_remembered():
            program = export(layers(count))
    assert layouts(program) == expected
    assert 0 < counts[0] == counts[1]

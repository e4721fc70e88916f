"""Writes in place are dropped only where nothing but their own result could show them."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_models import Formula, check, noise

from tensmith.compiler.frontends.torch.private_writes import out_of_place

X = noise(3, 4)


def private(x):
    values, places = x.softmax(-1).topk(2)
    values /= values.sum(-1, keepdim=True)
    y = F.linear(x, x).t()
    y += torch.tensor([1.0, 2.0, 3.0])
    rows = torch.zeros_like(x).index_copy_(0, torch.arange(3).flip(0), x)
    return values, places, y.relu_(), rows, (x * 2).gt_(0).mul_(3)


def test_private_writes_need_no_second_trace(monkeypatch):
    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    check(private, X)


def test_the_callers_program_is_left_as_it_was():
    program = torch.export.export(Formula(lambda x: (x + 1).relu_()), (X,))
    before = str(program.graph)
    assert "relu_." not in str(out_of_place(program).graph)
    assert str(program.graph) == before


ALIASES = {
    "slice": lambda y: y[1:],
    "split": lambda y: y.split(2)[0],
    "dropout": lambda y: F.dropout(y, training=False),
    "type_as": lambda y: y[1:].type_as(y),
    "einsum": lambda y: torch.einsum("ij->ji", y),
    "broadcast": lambda y: torch.broadcast_tensors(y, y + 1)[0],
    "unsafe_view": lambda y: torch.ops.aten._unsafe_view(y, [12]),
}


@pytest.mark.parametrize("written", [0, 1], ids=["base", "alias"])
@pytest.mark.parametrize("name", ALIASES)
def test_a_write_that_shows_in_an_alias_is_kept(name, written):
    def function(x):
        both = (y := x * 2), ALIASES[name](y)
        both[written].add_(1)
        return both[1 - written] * 3

    program = torch.export.export(Formula(function), (X,))
    assert out_of_place(program) is program


@pytest.mark.parametrize("function", [lambda x: x[0].add_(1), lambda x: x.half().add_(x)])
def test_a_write_to_an_input_or_of_a_wider_type_is_kept(function):
    program = torch.export.export(Formula(function), (X,))
    assert out_of_place(program) is program

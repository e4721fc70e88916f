"""Modules, exported programs and their files, from their signatures to their errors."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.torch_models import Formula, assert_matches, check, noise
from torch import nn
from torch.export import Dim, export

import tensmith
from tensmith import CompileError, InputError

Pair = namedtuple("Pair", "left right")


def load(source, *example_inputs, **options):
    return tensmith.load(tensmith.compile(source, *example_inputs, **options), threads=1)


def exported(function, inputs, dims):
    return export(Formula(function), tuple(inputs), dynamic_shapes=(tuple(dims),))


class Nested(nn.Module):
    def forward(self, pair, factor, *, batch, unused=None):
        total = pair.left * factor + pair.right
        return {"total": total, "parts": [batch["Image"], None, total.shape[0]]}


def test_nested_inputs_and_outputs_are_flattened_under_their_paths():
    x = noise(3)
    given = {"pair": Pair(x, x), "factor": 2, "batch": {"Image": x}, "unused": None}
    model = load(Nested(), given)
    assert [spec.name for spec in model.inputs] == ["pair.left", "pair.right", "batch.Image"]
    assert [spec.name for spec in model.outputs] == ["total", "parts.0", "parts.2"]
    assert_matches(model, Nested(), Pair(x, x + 1), 2, batch={"Image": x + 2})


def test_shapes_make_a_module_dynamic_even_from_an_example_of_one():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    model = check(layer, noise(1, 5, 8), shapes={"src": ("batch", "seq", 8)})
    assert model.outputs[0].shape == ("batch", "seq", 8)
    for batch, length in (1, 1), (2, 7), (3, 4):
        assert_matches(model, layer, noise(batch, length, 8))


def test_the_new_part_of_a_joined_axis_has_the_size_that_was_added():
    def latest(past, new):
        return torch.cat([past, new]).cumsum(0)[-new.shape[0] :]

    dims = {0: Dim("past")}, {0: Dim("new")}
    model = load(exported(latest, (noise(5), noise(3)), dims))
    assert model.outputs[0].shape == model.inputs[1].shape
    for past, new in (0, 0), (0, 2), (4, 1):
        assert_matches(model, Formula(latest), noise(past), noise(new))
    with pytest.raises(InputError, match="the last 0 of 4 needs at least one"):
        model(noise(4), noise(0))


def test_a_recurrent_layer_takes_any_length():
    torch.manual_seed(0)
    layer = nn.LSTM(3, 4, batch_first=True).eval()
    model = check(layer, noise(1, 5, 3), shapes={"input": ("batch", "time", 3)})
    assert_matches(model, layer, noise(3, 9, 3))


def test_a_size_may_be_a_small_part_of_an_input():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(1, 4, 400, 320), Formula(lambda x: x - x.mean(2, True)))
    model = check(module, noise(2, 1, 2000), shapes={"input": ("batch", 1, "samples")})
    assert_matches(model, module, noise(1, 1, 4321))


def test_derived_sizes_and_ranges_are_checked(tmp_path):
    def function(x, y):
        return x[1::2] + y[1:]

    n = Dim("n", min=3, max=9)
    program = exported(function, [noise(9), noise(5)], [{0: 2 * n + 1}, {0: n + 1}])
    torch.export.save(program, path := tmp_path / "modèle 1.pt2")
    for model in load(program), load(path):
        assert_matches(model, function, noise(13), noise(7))
        for sizes, cause in {
            (12, 7): "must have the size",
            (13, 6): "must have the size",
            (5, 3): "at least",
            (21, 11): "at most",
        }.items():
            with pytest.raises(InputError, match=cause):
                model(*map(noise, sizes))


def test_a_branch_that_the_trace_took_is_checked(tmp_path):
    def function(x):
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    program = exported(function, [noise(6)], [{0: Dim.DYNAMIC}])
    torch.export.save(program, path := tmp_path / "model.pt2")
    for model in load(program), load(path):
        assert_matches(model, function, noise(9))
        with pytest.raises(InputError, match=r"assumes that .*shape\[0\] % 3"):
            model(noise(7))


def test_shapes_pin_an_export_but_cannot_loosen_it():
    program = exported(torch.neg, [noise(4, 3)], [{0: Dim("batch", max=8)}])
    assert load(program).inputs[0].shape == ("batch", 3)
    assert load(program, shapes={"args_0": (2, 3)}).inputs[0].shape == (2, 3)
    with pytest.raises(CompileError, match="at most 8"):
        load(program, shapes={"args_0": (9, 3)})
    with pytest.raises(CompileError, match="exported with size 3 on axis 1"):
        load(program, shapes={"args_0": (2, "width")})


def test_branches_and_loops_follow_the_data():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.abs(), lambda x: x * x, (x,))
        start = torch.tensor(0), y
        return torch.while_loop(lambda n, y: y.sum() < 99, lambda n, y: (n + 1, y * 2), start)

    model = check(function, torch.tensor([1.0, 2.0]))
    assert_matches(model, function, torch.tensor([-7.0, 2.0]))


def test_sizes_follow_the_data():
    def function(x, count):
        n = count.item()
        torch._check(n >= 1)
        return x[x > 0].repeat(n), x * x.max().item() / x.shape[0]

    model = check(function, noise(5), torch.tensor(2), shapes={"args_0": ("n",)})
    assert_matches(model, function, -noise(8).abs(), torch.tensor(3))
    with pytest.raises(tensmith.RunError, match=">= 1"):
        model(noise(5), 0)


def test_a_program_keeps_the_weights_that_it_was_compiled_with():
    table = nn.Embedding(300, 16)
    model = check(table, torch.tensor([1]))
    before = model([1])
    table.weight.data.zero_()
    np.testing.assert_array_equal(model([1]), before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_tied_narrow_weights_are_stored_once(dtype):
    torch.manual_seed(0)
    table, head = nn.Embedding(4096, 64, dtype=dtype), nn.Linear(64, 4096, False)
    head.weight = table.weight
    module, tokens = nn.Sequential(table, head), torch.tensor([[1, 4095]])
    program = tensmith.compile(module, (tokens,))
    assert sum(blob.size for blob in program.blobs.values()) < 1.5 * table.weight.nbytes
    assert_matches(tensmith.load(program), module, tokens)


def test_a_buffer_that_another_object_holds_is_still_one_tensor():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.holder = SimpleNamespace(total=torch.zeros(2))
            self.register_buffer("total", self.holder.total)

        def forward(self, x):
            self.holder.total.add_(x)
            return self.total * 2

    model = load(Counter(), (noise(2),))
    np.testing.assert_array_equal([model([1, 2]), model([1, 2])], [[2, 4], [4, 8]])


def test_unsupported_ops_are_listed_together_with_their_layers():
    module = nn.Sequential(Formula(torch.poisson), nn.ReLU(), Formula(torch.matrix_exp))
    with pytest.raises(CompileError, match=r"(?s)matrix_exp: '2/.*poisson: '0/poisson'"):
        tensmith.compile(module, (noise(2, 2),))


def test_ops_that_their_rules_refuse_are_listed_too():
    powers = Formula(lambda x: (x ** torch.fft.fft(x)).real)
    module = nn.Sequential(Formula(torch.poisson), powers, nn.Dropout())
    with pytest.raises(CompileError, match=r"(?s)dropout.*'2/.*poisson: '0/.*pow.*'1/"):
        tensmith.compile(module, (noise(2, 2),))


def test_a_write_through_windows_spares_what_lies_between_them():
    def function(x):
        y, z = x + 1, x + 2
        y.unfold(0, 2, 4).neg_()
        z[1:].unfold(0, 2, 3)[:, 0].zero_()
        return y, z

    check(function, noise(10))


@pytest.mark.parametrize(
    ("module", "example_inputs", "cause"),
    [
        (nn.ReLU(), None, "needs example inputs"),
        (nn.ReLU(), (noise(2), noise(2)), "do not fit ReLU.forward"),
        (nn.Dropout(), (noise(2),), r"call \.eval\(\)"),
        (nn.Identity(), (noise(2, dtype=torch.complex64),), "complex64 is not supported"),
        (nn.Linear(2, 2, device="meta"), (noise(2).to("meta"),), "'weight'.*meta device"),
        (
            Formula(lambda x: x if x.sum() > 0 else -x),
            (noise(2),),
            "cannot trace Formula.*torch.cond",
        ),
        (Formula(torch.fft.rfft), (noise(4),), "complex output.*view_as_real"),
        (
            Formula(lambda x: torch.fft.rfft(x).acosh().real),
            (noise(4),),
            "acosh of complex tensors",
        ),
        (Formula(lambda x: None), (noise(2),), "no outputs"),
    ],
)
def test_refusals(module, example_inputs, cause):
    with pytest.raises(CompileError, match=cause):
        tensmith.compile(module, example_inputs)


def test_a_first_layer_in_place_leaves_the_callers_input_alone():
    module, x = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 2)).eval(), noise(4, 3)
    y = tensmith.load(tensmith.compile(module, (x,)), threads=1)(x)
    assert torch.equal(x, noise(4, 3))
    torch.testing.assert_close(torch.as_tensor(y), module(x))


def test_an_input_that_is_used_as_a_cache_must_be_returned():
    cache, x = noise(3), noise(2)
    with pytest.raises(tensmith.CompileError, match="caller's array cannot change"):
        tensmith.compile(Formula(lambda cache, x: cache[1:].copy_(x).sum()), (cache, x))
    module = Formula(lambda cache, x: (cache[1:].copy_(x), cache)[1])
    updated = tensmith.load(tensmith.compile(module, (cache, x)), threads=1)(cache, x)
    assert torch.equal(torch.as_tensor(updated), torch.cat([cache[:1], x]))

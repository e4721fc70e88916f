"""Dynamic sizes of 1 and 0."""

import numpy as np
import pytest
import torch
from support.torch_models import Formula, assert_matches, check, noise
from torch import nn
from torch.export import Dim, export
from torch.nn import functional

import tensmith
from tensmith.compiler.frontends.torch import cases


def traces(function, *example, shapes):
    module = function if isinstance(function, nn.Module) else Formula(function)
    return {case.trace for case in cases.of_module(module, example, shapes)}


def test_python_takes_its_own_branch_at_each_small_size():
    def function(x):
        y = x * 2 if x.shape[0] == 1 else x + 1
        return y.sum(1) / max(x.shape[1], 1) + (3 if x.numel() else 4), x[:, :2] * x[:, :2].shape[1]

    model = check(function, noise(1, 5), shapes={"args_0": ("batch", "seq")})
    assert model.outputs[0].shape == ("batch",)
    for shape in (1, 1), (3, 1), (3, 0), (1, 0), (4, 3):
        assert_matches(model, function, noise(*shape))


def test_pythons_max_guards_against_an_empty_axis():
    def function(x):
        return x.sum() / max(x.shape[0], 1)

    assert_matches(check(function, noise(3), shapes={"args_0": ("n",)}), function, noise(0))


def test_squeeze_drops_a_batch_of_one_from_the_result_too(tmp_path):
    def function(x):
        return x.squeeze(0).softmax(0), x.sum(1, True).squeeze(), x + 1

    program = tensmith.compile(Formula(function), (noise(2, 3),), shapes={"args_0": ("batch", 3)})
    program.save(tmp_path / "model.tsm")
    model = tensmith.load(tmp_path / "model.tsm", threads=1)
    for batch in 1, 4, 1, 4:
        assert_matches(model, function, noise(batch, 3))


@pytest.mark.parametrize("then", [lambda y, _: y.squeeze(2).softmax(-1), torch.mul])
def test_a_computed_size_may_be_one_in_the_example(then):
    def function(x):
        return then(functional.avg_pool1d(x, 4), x)

    model = check(function, noise(2, 3, 5), shapes={"args_0": ("batch", 3, "n")})
    assert_matches(model, function, noise(1, 3, 7))


def test_a_size_of_one_is_broadcast():
    model = check(torch.add, noise(3), noise(1), shapes={"args_0": ("m",), "args_1": ("n",)})
    for m, n in (1, 4), (1, 1), (2, 2):
        assert_matches(model, torch.add, noise(m), noise(n))
    with pytest.raises(tensmith.InputError):
        model(noise(2), noise(3))


def test_a_small_size_that_cannot_be_compiled_costs_only_itself():
    def function(x):
        return torch.poisson(x) if x.shape[0] == 1 else x + 1

    model = check(function, noise(3), shapes={"args_0": ("n",)})
    with pytest.raises(tensmith.InputError, match=r"shape\[0\] != 1"):
        model(noise(1))


def test_state_is_common_to_all_traces():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return x + (self.total.add_(x[0]) if x.shape[0] == 1 else self.total)

    module = Total()
    model = check(module, noise(2, 3), shapes={"x": ("batch", 3)})
    for batch in 1, 3, 1, 2:
        assert_matches(model, module, noise(batch, 3))


def decoder(past, x, mask):
    keys = torch.cat([past, x], 1) if past.shape[1] > 0 else x
    return (x @ keys.mT + mask[:, None]).softmax(-1) @ keys, keys + 0


def test_a_cache_may_start_empty_at_no_cost():
    shapes = {"args_0": (1, "past", 4), "args_1": (1, "new", 4), "args_2": (1, "total")}
    example = noise(1, 0, 4), noise(1, 1, 4), noise(1, 1)
    assert len(traces(decoder, *example, shapes=shapes)) == 1
    model = check(decoder, *example, shapes=shapes)
    for past, new in (0, 3), (3, 1), (2, 2):
        assert_matches(model, decoder, noise(1, past, 4), noise(1, new, 4), noise(1, past + new))


def test_a_u_net_takes_one_image_with_one_trace():
    torch.manual_seed(0)
    down, norm, up = nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.Conv2d(6, 2, 1)

    def function(x, time):
        h = norm(down(x) + time[:, None, None, None])
        tokens = h.flatten(2).transpose(1, 2)[:, None]
        mixed = functional.scaled_dot_product_attention(tokens, tokens, tokens)
        h += mixed[:, 0].transpose(1, 2).reshape(h.shape)
        return up(torch.cat([x, functional.interpolate(h, scale_factor=2.0)], 1))

    module, shapes = Formula(function, down, norm, up), {"args_0": ("n", 2, 4, 4), "args_1": ("n",)}
    assert len(traces(module, noise(1, 2, 4, 4), noise(1), shapes=shapes)) == 1
    check(module, noise(1, 2, 4, 4), noise(1), shapes=shapes, tolerance=1e-4)


@pytest.mark.parametrize(
    "function", [lambda x: x * len(x), lambda x: x / float(x.shape[0]), lambda x: x + torch.ones(3)]
)
def test_a_named_size_that_the_code_fixes_is_refused(function):
    with pytest.raises(tensmith.CompileError, match=r"size 'rows' vary, but .* fixes it at 3"):
        tensmith.compile(Formula(function), (noise(3),), shapes={"args_0": ("rows",)})


@pytest.mark.parametrize("function", [lambda x: x.squeeze(0) + 1, lambda x: x / len(x[:2])])
def test_an_exported_program_refuses_a_size_that_it_has_no_path_for(function):
    program = export(Formula(function), (noise(3, 2),), dynamic_shapes=(({0: Dim.AUTO},),))
    model = tensmith.load(tensmith.compile(program), threads=1)
    np.testing.assert_allclose(model(noise(4, 2)), function(noise(4, 2)))
    with pytest.raises(tensmith.InputError, match="the export assumes that"):
        model(noise(1, 2))


def test_an_exported_program_keeps_a_least_size_of_two_only_if_it_was_declared():
    def compiled(dim):
        program = export(Formula(torch.neg), (noise(3),), dynamic_shapes=(({0: dim},),))
        return tensmith.load(tensmith.compile(program), threads=1)

    with pytest.raises(tensmith.InputError, match=r"at least 2, .*but is 1"):
        compiled(Dim("n", min=2))(noise(1))
    for dim in Dim("n"), Dim.AUTO:
        assert_matches(compiled(dim), torch.neg, noise(1))

import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.torch_models import noise
from torch import nn

import tensmith
from tensmith import torch_backend
from tensmith.compiler.frontends.torch import watching


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    """Lists the number of inputs of each program that is loaded."""
    counts = []

    def load(program, device, threads):
        model = tensmith.load(program, device, threads=1)
        counts.append(len(model.inputs))
        return model

    torch._dynamo.reset()
    torch.manual_seed(0)
    monkeypatch.setattr(torch_backend, "load", load)
    return counts


def compiled(module, **options):
    """Through the entry point that the package declares."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["tensmith"]
    return torch.compile(module, backend=EntryPoint("tensmith", target, "").load(), **options)


@torch.no_grad()
def test_weights_are_compiled_in_but_never_stale(compilations):
    layer, x = nn.Linear(4, 3), noise(2, 4)
    fast = compiled(layer)
    changes = [
        lambda: None,
        lambda: layer(x),
        lambda: layer.weight.data.mul_(2),
        lambda: layer.load_state_dict(nn.Linear(4, 3).state_dict()),
        lambda: setattr(layer, "bias", nn.Parameter(noise(3))),
        lambda: layer.weight.add_(1),
    ]
    for change in changes:
        change()
        torch.testing.assert_close(fast(x), layer(x))
    assert compilations == [1] * torch_backend.MOST_VERSIONS + [3]


def test_a_fingerprint_sees_every_write_and_is_mostly_free(monkeypatch, tmp_path):
    safetensors.torch.save_file({"w": noise(8)}, tmp_path / "w.safetensors")
    weight = nn.Parameter(safetensors.torch.load_file(tmp_path / "w.safetensors")["w"])
    watching.take_out_of_files([weight])
    first = watching.fingerprint(weight)
    with monkeypatch.context() as patch:
        patch.setattr(watching, "as_array", None)
        assert watching.fingerprint(weight) == first
    view = weight.detach().numpy()
    assert watching.fingerprint(weight) == first
    view[3] += 1
    assert watching.fingerprint(weight) != first


@torch.inference_mode()
def test_sizes_vary_without_another_compilation(compilations):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    fast = compiled(layer, dynamic=True)
    for batch, length in (2, 5), (3, 7):
        x, padding = noise(batch, length, 8), (torch.arange(length) > 3).expand(batch, -1)
        torch.testing.assert_close(fast(x, None, padding), layer(x, None, padding))
    assert len(compilations) == 1


def test_mutation_views_and_graph_breaks_behave_as_in_eager_mode():
    def function(x, counter):
        counter += 1
        y = x.t() * 2
        torch._dynamo.graph_break()
        return y.t().view(-1) + counter, x[0]

    x, counter = noise(2, 3), torch.zeros(())
    y, row = compiled(function)(x, counter)
    torch.testing.assert_close(y, x.flatten() * 2 + 1)
    assert counter == 1
    assert row.data_ptr() == x.data_ptr()


def test_backward_fails_and_forward_does_not():
    layer, x = nn.Linear(4, 3), noise(2, 4)
    y = compiled(layer)(x)
    torch.testing.assert_close(y, layer(x))
    with pytest.raises(tensmith.RunError, match="for inference"):
        y.sum().backward()


def test_pytorchs_seed_decides_the_random_numbers():
    noisy, draws = compiled(lambda x: x + torch.randn_like(x)), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws += [noisy(torch.zeros(8)), noisy(torch.zeros(8))]
    assert len({tuple(x.tolist()) for x in draws}) == 4
    torch.testing.assert_close(draws[:2], draws[4:])


@pytest.mark.parametrize("draws", [False, True])
def test_a_call_that_fails_does_not_spoil_the_next(draws):
    pick = compiled(lambda x, i: x[i] + (torch.rand(1).floor() if draws else 0))
    with pytest.raises(tensmith.RunError, match="out of range"):
        pick(torch.arange(3.0), torch.tensor([3]))
    assert pick(torch.arange(3.0), torch.tensor([2])).tolist() == [2]


@pytest.mark.parametrize("writes", [False, True])
def test_views_of_inputs_at_dynamic_places(writes):
    def function(x):
        x = x.mul_(2) if writes else x
        return x[len(x) // 2 :, 1 : x.shape[1] - 1], x + 1

    fast = compiled(function, dynamic=True)
    for rows, skipped in (4, 0), (7, 0), (9, 2):
        ours, theirs = (f(noise(rows, 6)[skipped:]) for f in (fast, function))
        torch.testing.assert_close(ours, theirs)


def viewed_as_in_2_14(base, result, *_, **__):
    """From then on, PyTorch counts the offset of a result in other memory from the input's own."""
    is_elsewhere = result.untyped_storage() is not base.untyped_storage()
    offset = result.storage_offset() + is_elsewhere * base.storage_offset()
    return base.as_strided(result.shape, result.stride(), offset)


@pytest.mark.parametrize("imitates_2_14", [False, True])
def test_a_view_of_a_view_starts_where_it_should(imitates_2_14, monkeypatch):
    if imitates_2_14:
        name = "torch._functorch._aot_autograd.runtime_wrappers.gen_alias_from_base"
        monkeypatch.setattr(name, viewed_as_in_2_14)
    fast, big = compiled(lambda x: (x[len(x) // 2 :], x + 1), dynamic=True), noise(12, 3)
    for x in big[2:8], big[1:5], big:
        assert fast(x)[0].data_ptr() == x[len(x) // 2 :].data_ptr()


@pytest.mark.parametrize("starts", [(4, 1, 4), (1, 4, 2)])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_to_one_input_shows_in_another(starts, mode, compilations):
    def function(a, b):
        return a.sub_(1) * b

    fast = compiled(function)
    with mode():
        for start in starts:
            ours, theirs = (
                (f(x[:3], x[start : start + 3] if start < 3 else noise(3)), x)
                for f, x in ((fast, noise(8)), (function, noise(8)))
            )
            torch.testing.assert_close(ours, theirs)
    assert starts[0] < 3 or compilations


def test_results_that_are_views_of_each_other_stay_so():
    def function(x):
        y = x + 1
        row, columns = y[0], y.t().chunk(2)[1]
        torch._dynamo.graph_break()
        y.unfold(1, 1, 2).neg_()
        return row + 0, columns + 0

    torch.testing.assert_close(compiled(function)(noise(2, 4)), function(noise(2, 4)))


@torch.no_grad()
def test_what_is_not_supported_is_a_graph_break(compilations):
    layer = nn.Linear(4, 4)

    def function(x):
        y = layer(x).tanh()[1:]
        values = torch.special.bessel_y0(y[: y.shape[0] // 2 + 2].abs()).mean(0)
        powers = (values.cos() ** torch.fft.fft(values)).real
        return layer(y).as_strided((2, 2), (1, 2), 1).sum() * values, powers + 1

    fast = compiled(function, dynamic=True, mode="max-autotune")
    torch.testing.assert_close(fast(noise(9, 4)), function(noise(9, 4)))
    loaded = len(compilations)
    torch.testing.assert_close(fast(noise(11, 4)), function(noise(11, 4)))
    assert len(compilations) == loaded >= 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_assigning_data_is_left_to_pytorch(mode):
    def function(x):
        layer.bias.data = layer.bias + x
        return layer.bias * 1

    layer, fast = nn.LayerNorm(2), compiled(function)
    with mode():
        assert [fast(torch.ones(2))[0].item() for _ in range(3)] == [1, 2, 3]

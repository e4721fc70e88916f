"""Random ops, against the distributions that they stand for."""

import numpy as np
import pytest
import torch
from support.onnx_models import parse
from support.torch_models import Formula

import tensmith

COUNT = 20_000
CHANCES = np.float32([0.2, 0, 0.7, 0.1])
NORMAL, UNIFORM = torch.distributions.Normal(1, 2), torch.distributions.Uniform(-1, 3)


def assert_follows(samples, distribution):
    """Kolmogorov and Smirnov's test, which a true sample fails once in 10,000 times."""
    found = distribution.cdf(torch.as_tensor(np.sort(samples))).numpy()
    assert abs(found - np.linspace(0, 1, COUNT)).max() < 2.23 / COUNT**0.5


def assert_frequencies(samples, chances):
    found = np.bincount(samples.ravel().astype(int), minlength=len(chances)) / samples.size
    np.testing.assert_allclose(found, chances, rtol=0.08)


def assert_independent(*samples):
    np.testing.assert_allclose(np.corrcoef(samples), np.eye(len(samples)), atol=4 / COUNT**0.5)


def test_onnx_ops_draw_fresh_numbers_until_a_reset():
    source = parse(f"""(float[n] x, float[1, 4] logits) => (a, b, c, d, e) {{
        a = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
        b = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
        c = RandomUniform<low = -1.0, high = 3.0, shape = [{COUNT}], seed = 0.5>()
        d = Bernoulli(x)
        e = Multinomial<sample_size = {COUNT}>(logits)
    }}""")
    model = tensmith.load(tensmith.compile(source))
    inputs = np.full(COUNT, 0.3, np.float32), torch.tensor(CHANCES).log()[None]
    (a, b, c, d, e), later = model(*inputs), model(*inputs)
    assert_follows(a, NORMAL)
    assert_follows(c, UNIFORM)
    assert_frequencies(d, [0.7, 0.3])
    assert_frequencies(e, CHANCES)
    assert_independent(a, np.roll(a, 1), b, c, np.roll(c, 1), d, *later[:4])
    model.reset()
    np.testing.assert_array_equal(model(*inputs)[0], a)


def test_each_turn_of_a_loop_draws_its_own():
    source = parse(f"""(int64 n) => (y) {{
        y = Loop(n, "") <body = turn (int64 i, bool c) => (bool go, float[{COUNT}] r) {{
            go = Identity(c)
            r = RandomUniform<shape = [{COUNT}]>()
        }}>
    }}""")
    model = tensmith.load(tensmith.compile(source))
    assert_independent(*model(3), *model(2))


def test_multinomial_refuses_weights_that_are_no_distribution():
    draw = Formula(lambda weights: torch.multinomial(weights, 1))
    model = tensmith.load(tensmith.compile(draw, (np.ones((2, 2), np.float32),)))
    for row in [0, 0], [2, -1], [1, np.nan], [1, np.inf]:
        with pytest.raises(tensmith.RunError, match="weights must be finite"):
            model(np.float32([[1, 1], row]))
    np.testing.assert_array_equal(model(np.float32([[0, 3], [2, 0]])), [[1], [0]])


def test_pytorch_ops():
    def draw(chances):
        rows = chances.expand(COUNT, 4)
        return (
            torch.normal(torch.ones(COUNT), 2.0),
            torch.empty(COUNT).uniform_(-1, 3),
            torch.empty(COUNT).exponential_(2),
            torch.randint(1, 5, (COUNT,)),
            torch.multinomial(rows, 2),
            torch.randperm(COUNT),
        )

    model = tensmith.load(tensmith.compile(Formula(draw), (CHANCES,)))
    normal, uniform, exponential, whole, pairs, order = model(CHANCES)
    assert_follows(normal, NORMAL)
    assert_follows(uniform, UNIFORM)
    assert_follows(exponential, torch.distributions.Exponential(2))
    assert_frequencies(whole, [0, 0.25, 0.25, 0.25, 0.25])
    assert_frequencies(pairs[:, 0], CHANCES)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    np.testing.assert_array_equal(np.sort(order), np.arange(COUNT))
    assert_independent(order, np.arange(COUNT))

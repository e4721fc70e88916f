from dataclasses import replace

import numpy as np
import pytest

import tensmith
from tensmith.llm.description import Generating
from tensmith.llm.sampling import Sampler
from tensmith.llm.settings import Settings

RULES = Generating(None, [], [], [], [], {})
LIKELY = {3: 0.4, 700: 0.3, 701: 0.15, 1299: 0.1, 0: 0.05}


def logits():
    scores = np.full(1300, -np.inf, np.float32)
    scores[[*LIKELY]] = np.log([*LIKELY.values()]) + 50
    return scores


def draws(count, rules=RULES, prompt=(), **settings):
    sampler = Sampler(Settings(**settings), rules, prompt, 0)
    return [sampler.choose(logits()) for _ in range(count)]


@pytest.mark.parametrize(
    ("settings", "kept", "power"),
    [
        ({}, 5, 1),
        ({"temperature": 0.5}, 5, 2),
        ({"temperature": 1000}, 5, 0),
        ({"top_k": 3}, 3, 1),
        ({"top_k": 5000}, 5, 1),
        ({"top_p": 0.75}, 3, 1),
        ({"top_p": 0}, 1, 1),
        ({"top_k": 3, "top_p": 0.75}, 2, 1),
        ({"min_p": 0.2}, 4, 1),
    ],
)
def test_tokens_come_as_often_as_they_should(settings, kept, power):
    tokens = draws(1500, **{"temperature": 1, "seed": 0} | settings)
    expected = np.array([*LIKELY.values()])[:kept] ** power
    assert set(tokens) == set([*LIKELY][:kept])
    shares = [tokens.count(token) / len(tokens) for token in [*LIKELY][:kept]]
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.04)


def test_a_seed_gives_the_same_tokens_despite_rounding():
    random = np.random.default_rng(0)
    scores = random.standard_normal(50_000, np.float32)
    first, second = (Sampler(Settings(temperature=1, seed=-1), RULES, [], 0) for _ in range(2))
    for _ in range(50):
        noise = 1e-4 * random.standard_normal(len(scores), np.float32)
        assert first.choose(scores.copy()) == second.choose(scores + noise)


def test_penalties_and_biases():
    assert draws(3, presence_penalty=2) == [3, 700, 701]
    assert draws(4, frequency_penalty=0.2) == [3, 3, 700, 3]
    assert draws(1, prompt=[3], repetition_penalty=1.1) == [700]
    assert draws(1, logit_bias={0: 3}) == [0]


def test_an_opening_and_suppressed_tokens():
    rules = replace(RULES, opening=[[0, 1299], [5]], suppressed=[3], suppressed_first=[700])
    assert draws(4, rules) == [1299, 5, 701, 700]


def test_a_nan_is_an_error():
    with pytest.raises(tensmith.RunError, match="score nan"):
        Sampler(Settings(), RULES, [], 0).choose(np.array([1, np.nan, 2], np.float32))


def test_the_model_fills_in_what_is_not_given():
    defaults = {"temperature": 0.6, "top_k": 20}
    assert Settings.of({"top_k": None}, defaults) == Settings(**defaults)
    assert Settings.of({"temperature": 0}, defaults).temperature == 0
    assert Settings.of({"top_p": 0.5}, {}).temperature == 1

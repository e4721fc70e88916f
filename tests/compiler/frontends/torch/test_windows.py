import math

import torch.nn.functional as F
from support.torch_models import assert_matches, check, noise


def test_an_infinity_that_is_folded_stays_in_its_place():
    columns = noise(2, 8, 12)
    columns[0, 1, 5] = math.inf
    check(lambda x: [F.fold(y, (5, 7), 2, padding=1, stride=2) for y in (x, x[0])], columns)


def test_a_pooled_length_may_vary():
    def function(x):
        return F.max_pool1d(x, 2), F.max_pool1d(x[0], 3, 2, 1, ceil_mode=True)

    model = check(function, noise(2, 3, 8), shapes={"args_0": (2, 3, "length")})
    for length in 2, 5, 13:
        assert_matches(model, function, noise(2, 3, length))

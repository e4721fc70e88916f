import math

import torch.nn.functional as F
from support.torch_models import check, noise


def test_an_infinity_that_is_folded_stays_in_its_place():
    columns = noise(2, 8, 12)
    columns[0, 1, 5] = math.inf
    check(lambda x: [F.fold(y, (5, 7), 2, padding=1, stride=2) for y in (x, x[0])], columns)

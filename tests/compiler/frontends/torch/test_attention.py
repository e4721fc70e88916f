"""Which NaNs a mask lets through, against eager PyTorch."""

import math

import torch
import torch.nn.functional as F
from support.torch_models import check, noise


def test_masks_hide_just_what_they_hide_in_pytorch():
    def attend(q, k, v, keep):
        scores = (q @ k.mT).masked_fill(~keep, -math.inf) + torch.finfo(q.dtype).min * (
            k[0, 0, :, 0] > 0
        )
        return [
            F.scaled_dot_product_attention(q, k, v, keep),
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q[0], k[0], v[0], is_causal=True),
            scores.softmax(-1) @ v,
        ]

    q, k, v = noise(1, 4, 5, 8), noise(1, 4, 6, 8, seed=1), noise(1, 4, 6, 8, seed=2)
    keep = noise(5, 6) > -1
    keep[2] = keep[:, 3] = False
    k[0, 1, 3] = k[0, 2, 4] = v[0, 3, 3, 1] = math.nan
    k[0, 0, 4, 0] = 1
    check(attend, q, k, v, keep)

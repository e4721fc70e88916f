"""The ops that PT2E converts a model to, against PyTorch's own."""

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from support.models import run_until
from support.torch_models import Formula, check, noise

from tensmith.compiler.analysis.contraction import sums_products
from tensmith.compiler.dialects import linalg
from tensmith.compiler.frontends import import_source

ops = torch.ops.quantized_decomposed
SIGNED, UNSIGNED = (-128, 127, torch.int8), (0, 255, torch.uint8)
SCALES, ZEROS = noise(6).abs().double() / 50 + 0.01, torch.arange(6) - 2
MATRIX, FILTERS = ((noise(6, *shape) * 30).to(torch.int8) for shape in [(8,), (3, 3, 3)])


def on_grid(kind, x, *grid):
    codes = getattr(ops, f"quantize_per_{kind}")(x, *grid)
    output = [torch.float32] * (kind in ("token", "channel_group"))
    return codes, getattr(ops, f"dequantize_per_{kind}")(codes, *grid, *output)


def on_own_grid(x, choose, codes):
    grid = choose(x, *codes[:2], 1e-7, codes[2])
    return *grid, ops.dequantize_per_tensor.tensor(
        ops.quantize_per_tensor.tensor(x, *grid, *codes), *grid, *codes
    )


def test_every_kind_of_grid():
    def grids(x):
        groups = SCALES.float().view(3, 2), ZEROS.view(3, 2)
        tokens = ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric
        return [
            on_grid("tensor", x, 0.01, 3, *SIGNED),
            on_grid("tensor", x.half(), 0.1, 100, 90, 110, torch.uint8),
            on_grid("channel", x[:, :6], SCALES, ZEROS, 1, *SIGNED),
            on_grid("channel_group", x, *groups, -8, 7, torch.int8, 4),
            [on_grid("token", x, *choose(x, torch.int8), *SIGNED) for choose in tokens],
            on_own_grid(x, ops.choose_qparams.tensor, SIGNED),
            on_own_grid(x, ops.choose_qparams_symmetric.tensor, UNSIGNED),
        ]

    check(grids, noise(3, 8))


def test_products_stay_in_integers():
    def products(x, image):
        matrix = ops.dequantize_per_channel(MATRIX, SCALES, ZEROS, 0, *SIGNED)
        filters = ops.dequantize_per_channel(FILTERS, SCALES, None, 0, *SIGNED)
        rows = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        return [
            F.linear(on_grid("tensor", x, 0.02, 3, *SIGNED)[1], matrix),
            F.linear(on_own_grid(x, ops.choose_qparams.tensor, UNSIGNED)[2], matrix),
            on_grid("token", x, *rows, *SIGNED)[1] @ matrix.T,
            F.conv2d(on_grid("tensor", image, 0.02, -7, *SIGNED)[1], filters, padding=1),
        ]

    inputs = noise(2, 3, 8), noise(1, 3, 5, 5)
    check(products, *inputs)
    module = run_until(import_source(Formula(products), inputs), "multiply-codes")
    sums = filter(sums_products, module.find(linalg.GenericOp))
    assert [str(op.result.type.element) for op in sums] == ["i32"] * 4

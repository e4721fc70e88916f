"""Each rule against PyTorch, in the interpreter. The ops of a kind share one export."""

import math
import operator
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from support.torch_models import Formula, assert_matches, check, noise
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import import_source
from tensmith.compiler.frontends.torch.arrays import as_array
from tensmith.compiler.frontends.torch.decompositions import decompositions
from tensmith.compiler.frontends.torch.registry import rule_for

aten = torch.ops.aten
X, Y, IMAGE = noise(3, 4), noise(3, 4, seed=1), noise(2, 4, 5, 7)
PLACES = torch.tensor([[0, 2, 1, 1], [2, 0, 0, 1]])
WAVES = torch.complex(noise(4, 3, 4), noise(4, 3, 4, seed=1))
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, -0.0, 0.5, -2.5, 3.0])


def activations(x):
    names = """relu relu6 elu selu celu gelu silu mish softplus softsign hardswish hardsigmoid
        hardtanh leaky_relu logsigmoid tanhshrink softshrink hardshrink"""
    return {name: getattr(F, name)(x) for name in names.split()}


def special_values(x):
    names = "sign signbit isnan isinf round trunc reciprocal nan_to_num logical_not argmax median"
    return {name: getattr(torch, name)(x) for name in names.split()} | {
        "fmax": torch.fmax(x, x.flip(0)),
        "special": [x[4:].lgamma(), x[4:].digamma(), (x[4:] / 4).erfinv()],
        "clamp": x.clamp(-1, 1),
        "pow": [x**2, x**0.5, x**-0.5, 2**x, x ** torch.tensor(0.5), x.half() ** 0.5],
        "sort": x.sort(descending=True),
        "cummax": x.flip(0).cummax(0),
    }


def promotion(whole, small, truth, half, brain, scalar):
    return {
        "number": [whole + 0.5, small + 300, truth + 1, half * 1e-6 * 1e6, brain + 0.001],
        "0-d": [half + scalar, whole * scalar, small + whole[0]],
        "mixed": [half + brain, small - whole, torch.cat([truth, half]), truth + truth],
        "divide": [whole / 4, whole // 4, whole % -4, torch.div(whole, 4, rounding_mode="trunc")],
        "compare": [whole > 2.5, half == 0.1, torch.where(truth, whole, 0.5), whole.clamp(max=0.5)],
        "reduce": [small.sum(), truth.sum(), truth.cumsum(0), brain.mean(), small.any()],
        "diff": [truth.diff(), whole.diff(2), whole.diff(1, 0, half, truth), small.diff(9)],
        "real": [whole.sqrt(), truth.sigmoid(), whole**2, whole**0.5],
    }


def spectra(x, long):
    fft, window = torch.fft, torch.hann_window(8)
    z, frames = (
        fft.rfft2(x, norm="ortho"),
        torch.stft(long[:, :40], 8, 2, window=window, return_complex=True),
    )
    pairs = torch.view_as_complex(x[..., :6].contiguous().view(2, 4, 5, 3, 2))
    turned = pairs * torch.polar(torch.ones(3), x[0, 0, 0, :3])
    joined = torch.cat([z.conj(), z.flip(0)[:, [1, 0, 2, 2]] / (z + 2j), x[..., :4]], 1)
    return {
        "transforms": [
            fft.irfft2(z, s=(5, 7)),
            fft.fft(x, 9, 1).imag,
            fft.ifft(z, norm="forward").real,
        ],
        "in two steps": [fft.rfft(long, norm="ortho").abs(), fft.irfft(fft.rfft(long) * 0.5j)],
        "frames": [frames.abs(), torch.istft(frames * 2, 8, 2, window=window)],
        "arithmetic": [torch.view_as_real(y) for y in (turned, joined, (z - 1).exp(), z @ z.mT)],
        "powers": [(z**2).imag, ((z + 0.1j) ** 0.3).imag],
        "functions": [f(z + 0.1j).imag for f in (torch.log, torch.sqrt, torch.sgn, torch.tanh)],
        "others": [z.conj().imag, F.pad(z, (1, 2), value=3).abs(), (z.real.relu() * 1j).bool()],
        "far from one": [*((z * n).abs() / n for n in (1e25, 1e-25)), (z * 0).abs()],
        "parts": [(z + 0.1j).angle(), z.sum(1).imag, torch.complex(x, x[0]).mean().imag],
        "einsum": torch.einsum("bixy,ioy->boxy", z, WAVES).real,
    }


def linear_systems(x):
    a, linalg = x[..., :5] + 4 * torch.eye(5).flip(0), torch.linalg
    factor = linalg.cholesky(a @ a.mT / 9, upper=True)
    return {
        "general": [a.inverse(), (a / 4).det(), linalg.solve(a, x), linalg.solve(a, x[..., 0])],
        "logarithm": [linalg.slogdet(a * 1e10), linalg.slogdet(a.tril(-1))],
        "status": [linalg.inv_ex(a.tril(-1))[1], linalg.cholesky_ex(a)[1]],
        "triangular": [factor, linalg.solve_triangular(factor, x.mT, upper=True, left=False)],
    }


def orthogonal_factors(a):
    linalg, square = torch.linalg, a.mT @ a / 4
    (u, s, vh), (values, vectors) = linalg.svd(a), linalg.eigh(square.triu(), "U")
    return {
        "qr": [linalg.qr(a), linalg.qr(a.mT, "r"), linalg.householder_product(*a.geqrf())],
        "svd": [u[..., :3].abs(), s, vh.abs(), linalg.matrix_norm(a, "nuc"), linalg.cond(a.mT)],
        "eigh": [values, vectors.abs(), linalg.eigvalsh(square - 1)],
        "pinv": [a.pinverse(), linalg.pinv(square + torch.eye(3), hermitian=True)],
        "rank": [linalg.pinv(a[..., [0, 1, 0]]), linalg.matrix_rank(a[..., [0, 1, 0]])],
    }


def rare_layers(x):
    places, scales = torch.tensor([1, 0, 1]), torch.tensor([0.1, 0.3, 0.2])
    codes = (x * 30).to(torch.int8)
    return {
        "bilinear": F.bilinear(x, x[:, :2], x.view(1, 4, 3)[..., :2], x[0, :1]),
        "bytes": aten._weight_int8pack_mm(x.repeat(1, 4), codes.repeat(1, 4), scales),
        "per tensor": torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
        "per channel": torch.fake_quantize_per_channel_affine(x, scales, places.int(), 0, -8, 7),
        "logcumsumexp": x.relu().log().logcumsumexp(1),
        "nonzero": [torch.nonzero_static(x > 0, size=size) for size in (2, 13)],
        "index_reduce": x.index_reduce(0, places, x, "amax", include_self=False),
        "windows": [
            window(*given)
            for window in (torch.hamming_window, torch.blackman_window, torch.bartlett_window)
            for given in [(6,), (5, False), (1,)]
        ],
        "frequencies": [torch.fft.fftfreq(5, 0.5), torch.fft.fftfreq(4), torch.fft.rfftfreq(5)],
    }


def runs(x):
    return [
        x.unique_consecutive(True, True),
        x.unique_consecutive(True, True, 1),
        x.unique(True, True, True),
        x.unique(True, True, True, 1),
    ]


def views(x):
    return {
        "slices": [x[:, 1:, ::2, -3:], x[1, ..., None, 2], x[:, 3:1], x.narrow(2, 1, 3)],
        "parts": [x.chunk(3, 3), x.split([1, 3], 1), x.unbind(0), x.tensor_split(2, 2)],
        "moves": [x.mT, x.roll((1, -2), (2, 3)), x.flip(0, 3), x.repeat(2, 1, 1, 2, 1)],
        "windows": [x.diagonal(1, 3, 1), x.unfold(3, 3, 2), x.as_strided((3, 2), (5, 9), 4)],
        "shuffles": [F.pixel_shuffle(x, 2), x.repeat_interleave(2, 1), x.tril(1), x.triu(-1)],
        "pads": [F.pad(x, (2, -1, 0, 1), mode) for mode in ("constant", "reflect", "replicate")],
        "bits": [x.view(torch.int32), x.view(torch.int16), x[..., :6].clone().view(torch.int64)],
        "ranges": [torch.arange(9, 2, -3), torch.arange(0, 1, 0.3), torch.linspace(0, 1, 5)],
    }


def writes(x, y, places):
    z = x.clone()
    z[1:, ::2] += 1
    z.t()[2] = 7
    z[y > 0] = 0
    z[places[0, :2], places[1, :2]] = y[0, :2]
    z.diagonal().mul_(2)
    return z


def subscripts(image, x, y, places):
    reductions = ("sum", "prod", "mean", "amax")
    return {
        "index": [image[:, places, -places], image[places % 2, :, places], x[y > 0]],
        "gather": [x.gather(0, places), x.index_select(1, places[0]), F.embedding(places, x)],
        "scatter": [x.scatter(0, places, y), x.scatter_add(0, places, y), F.one_hot(places, 3)],
        "reduce": [x.scatter_reduce(0, places, y, how, include_self=False) for how in reductions],
        "put": [x.index_put((places[0],), y[0], True), x.index_add(1, places[0], y)],
        "copy": [
            x.index_copy(-1, places[0, :3], y[:, :3]),
            x[0, 0].index_copy(0, places[0, 0], y[0, 0]),
        ],
        "masks": [x.masked_scatter(y > 0, y), x.masked_select(y > 0), (y > 0).nonzero()],
        "search": [torch.bucketize(x, y[0].sort()[0]), places.unique(return_inverse=True)],
        "counts": [
            places[0].bincount(),
            x.histc(4),
            x.histc(3, -1, 1),
            x[0].repeat_interleave(places[0]),
        ],
        "bags": [F.embedding_bag(places, x, mode=mode) for mode in ("sum", "mean", "max")],
    }


def reductions(x):
    return {
        "plain": [x.sum((0, 2)), x.prod(1), x.amin(-1, True), x.max(2), x.argmin(), x.all(1)],
        "moments": [x.var(1), x.std((2, 3), correction=0), torch.var_mean(x, 0)],
        "norms": [x.norm(dim=1), x.norm(1, 2), x.norm(math.inf), x.logsumexp(1), F.normalize(x)],
        "order": [x.topk(2), x.kthvalue(2, 1), x.median(2), x.argsort(1), x.cumprod(2)],
        "distances": [torch.cdist(x[0], x[1], 1.5), F.pdist(x[0, 0])],
    }


def layers(x, w):
    vector, mask = w[0], x[0, 0, :, :5] > 0.8
    attend = F.scaled_dot_product_attention
    return {
        "products": [x.mT @ x, F.linear(w, w, w[:, 0]), w.addmm(w, w.T @ w, beta=2, alpha=3)],
        "batched": torch.addbmm(x[0, 0, :, :5], x[0], x[1].mT),
        "norms": [F.layer_norm(x, (5, 7)), F.group_norm(x, 2, vector, vector), F.rms_norm(x, (7,))],
        "batches": [F.batch_norm(x, vector, vector.abs(), vector), F.instance_norm(x)],
        "softmax": [x.softmax(1), x.log_softmax(-1), torch.einsum("bchw,dc->bdw", x, w)],
        "attention": [attend(x, x, x, mask), attend(x[:, :, :3], x, x, is_causal=True)],
        "grouped": attend(x, x[:, :2], x[:, 2:], scale=0.3, enable_gqa=True),
    }


def windows(x, w):
    return {
        "conv": [F.conv2d(x, w, None, 2, (1, 2), (1, 2), 2), F.conv2d(x[0, :2], w, padding="same")],
        "transposed": F.conv_transpose2d(x, w, w[:, 0, 0, 0], 2, 1, (1, 0), 2),
        "max": F.max_pool2d(x, 2, 2, 1, ceil_mode=True, return_indices=True),
        "average": [F.avg_pool2d(x, 2, 2, 1, True, counts) for counts in (False, True)],
        "adaptive": [F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, (2, 3), True)],
        "patches": F.fold(F.unfold(x, 2, padding=1, stride=2), (5, 7), 2, padding=1, stride=2),
    }


def resizing(x):
    smooth = [{"align_corners": True}, {"antialias": True}, {}]
    nearest = [(m, f) for m in ("nearest", "nearest-exact") for f in (2, 1.7, 0.6)]
    return {
        "nearest": [F.interpolate(x, scale_factor=factor, mode=mode) for mode, factor in nearest],
        "linear": [F.interpolate(x, (8, 3), mode="bilinear", **how) for how in smooth],
        "cubic": [F.interpolate(x, scale_factor=(1.5, 0.5), mode="bicubic", **h) for h in smooth],
        "grid": F.grid_sample(x, x[..., :2], padding_mode="reflection", align_corners=False),
    }


def gradients(x, w):
    geometry = [2, 2], [1, 0], [1, 1]
    y, z = F.conv2d(x, w, None, *geometry, 2), F.conv_transpose2d(x, w, None, 2, (1, 0), 1, 2)
    pool, wanted = ([2, 2], [2, 2], [1, 1], True, False, None), [True] * 3
    return [
        aten.convolution_backward(y, x, w, [4], *geometry, False, [0, 0], 2, wanted),
        aten.convolution_backward(z, x, w, [4], *geometry, True, [1, 1], 2, wanted),
        aten.avg_pool2d_backward(F.avg_pool2d(x, *pool), x, *pool),
        aten._adaptive_avg_pool2d_backward(x[..., :3, :4], x),
    ]


MIXED = [
    torch.tensor([-9, 3, 7]),
    torch.tensor([1, -128, 100], dtype=torch.int8),
    torch.tensor([True, False, True]),
    torch.tensor([0.1, 3, 1000], dtype=torch.float16),
    noise(3, dtype=torch.bfloat16),
    torch.tensor(1.1, dtype=torch.float64),
]
KINDS = {
    spectra: (IMAGE / 2, noise(2, 630)),
    orthogonal_factors: (noise(2, 4, 3),),
    linear_systems: (IMAGE,),
    rare_layers: (X,),
    runs: (PLACES // 2,),
    activations: [X * 3],
    special_values: [SPECIAL],
    promotion: MIXED,
    views: [IMAGE],
    writes: [X, Y, PLACES],
    subscripts: [IMAGE, X, Y, PLACES],
    reductions: [IMAGE],
    layers: [IMAGE, X],
    windows: [IMAGE, noise(4, 2, 2, 3)],
    resizing: [IMAGE],
    gradients: [IMAGE, noise(4, 2, 2, 3)],
}


class Interpreted:
    def __init__(self, module, inputs):
        self.module = import_source(module, inputs)
        self.outputs = [
            SimpleNamespace(name=y[tsm.NAME]) for y in self.module.body.ops[0].res_attrs
        ]

    def __call__(self, *inputs):
        return tuple(
            y.copy() for y in interpreter.run(self.module, "main", [*map(as_array, inputs)])
        )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("kind", KINDS, ids=operator.attrgetter("__name__"))
def test_rules_match_pytorch(kind):
    module = Formula(kind)
    assert_matches(Interpreted(module, KINDS[kind]), module, *KINDS[kind])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3),
        lambda: nn.GRU(4, 5, batch_first=True),
        lambda: nn.RNN(4, 5, nonlinearity="relu", bias=False),
    ],
    ids=["lstm", "gru", "rnn"],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers(make):
    torch.manual_seed(0)
    module, x = make().eval(), noise(3, 2, 4)
    assert_matches(Interpreted(module, (x,)), module, x)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    slopes, documents = noise(4, 6), torch.tensor([0, 0, 1, 1, 1, 2])

    def is_kept(batch, head, query, key):
        return (documents[query] == documents[key]) & (query > key)  # Some rows keep nothing.

    def capped(score, batch, head, query, key):
        return score.tanh() + slopes[head][key] * (query - key)

    blocks = create_block_mask(is_kept, None, None, 6, 6, "cpu")
    attend = partial(flex_attention, block_mask=blocks, enable_gqa=True)
    module = Formula(lambda q, k: [attend(q, k, k + 1, change) for change in (capped, None)])
    inputs = noise(2, 4, 6, 8), noise(2, 2, 6, 8)
    assert_matches(Interpreted(module, inputs), module, *inputs)


def test_a_factor_of_zero_hides_the_nans_that_it_does_in_pytorch():
    def function(bad):
        good, few = torch.ones(2, 8, 8), bad[:, :2, :2]
        calls = [
            (torch.addmm, bad[0], good[0], good[0]),
            (torch.addbmm, bad, good, good[0]),
            (torch.baddbmm, bad, good, good),
            (torch.baddbmm, few, few, good[:, :2, :2]),
            (torch.addmv, bad[0], good[0, 0], good[0, 0]),
            (torch.addr, bad[0, 0], good[0, 0], good[0]),
        ]
        return [
            *(op(bias, a, b, alpha=0) for op, a, b, bias in calls),
            *(op(bias * bad[0, 0, 0], a.isnan() + 0.0, b, beta=0) for op, a, b, bias in calls),
        ]

    module, inputs = Formula(function), (torch.full((2, 8, 8), torch.nan),)
    assert_matches(Interpreted(module, inputs), module, *inputs)


def test_only_subscripts_count_from_the_end():
    model = check(nn.Sequential(nn.Embedding(10, 4)), torch.tensor([9]))
    for row in (-1, 10):
        with pytest.raises(tensmith.RunError, match="0/embedding"):
            model([row])


@pytest.mark.parametrize(
    ("solve", "cause"),
    [(torch.linalg.inv, "singular"), (torch.linalg.cholesky, "not positive definite")],
)
def test_one_matrix_without_a_solution_fails_the_run(solve, cause):
    matrices = torch.eye(3).repeat(2, 1, 1)
    model = check(Formula(solve), matrices)
    matrices[1, 2, 2] = 0
    with pytest.raises(tensmith.RunError, match=cause):
        model(matrices)


def test_a_negative_number_of_repeats_fails_the_run():
    model = check(Formula(torch.repeat_interleave), torch.tensor([2, 0, 1]))
    with pytest.raises(tensmith.RunError, match="must not be negative"):
        model([2, -1, 1])


def test_every_core_op_has_a_meaning():
    names = (n for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::"))
    parts = (name.removeprefix("aten::").partition(".") for name in names)
    ops = (getattr(getattr(aten, name), overload or "default") for name, _, overload in parts)
    core = [op for op in ops if torch.Tag.core in op.tags and not op._schema.is_mutable]
    missing = {op._opname for op in core if not rule_for(op) and op not in decompositions()}
    assert missing == {"_fft_r2c", "_fft_c2r"}  # whose rules are for complex tensors

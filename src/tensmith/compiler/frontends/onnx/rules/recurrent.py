"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, linear, sizes
from tensmith.compiler.frontends.onnx.registry import MICROSOFT, RULES, option, rule
from tensmith.compiler.frontends.onnx.rules.microsoft_quantized import dynamic_quantize_matmul
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

Activation = Callable[[Tensor], Tensor]
Cell = Callable[..., Sequence[Tensor]]
Product = Callable[[Tensor, Tensor, int, Tensor | None], Tensor]
"""Of an input, one direction's weight, the number of that direction, and a bias."""

# How many of alpha and beta each activation takes.
_PARAMETERS = {
    "Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1,
    "ThresholdedRelu": 1, "Elu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2,
}  # fmt: skip
_NO_OPS: dict[str, Callable[..., Tensor]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * tb.tanh(beta * x),
}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    supplies = [("alpha", list(alphas)), ("beta", list(betas))]
    for spelled in names:
        name = option("an activation", spelled.lower(), {n.lower(): n for n in _PARAMETERS})
        given = {key: values.pop(0) for key, values in supplies[: _PARAMETERS[name]] if values}
        yield partial(_NO_OPS.get(name) or RULES["", name], **given)


def _product(x: Tensor, weight: Tensor, _: int, bias: Tensor | None) -> Tensor:
    return linear(x, weight, bias)


def _unless_empty(state: Tensor, steps: Index, lengths: Tensor | None) -> Tensor:
    """In ONNX Runtime an empty sequence ends in a state of zeros, not in the one it began with."""
    if lengths is not None:
        return tb.where(lengths[:, None] > 0, state, 0)
    return state if sizes.at_most(1, steps) else tb.where(tb.from_known(steps) > 0, state, 0)


def _layer(
    make_cell: Callable[..., tuple[Tensor | None, Cell]],
    defaults: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    states: Sequence[Tensor | None],
    project: Product = _product,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Tensor]:
    """`make_cell(direction, r, wb, rb, limit, *activations)` gives the input's bias and a cell."""
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reverses = option("direction", direction, directions)
    functions = _activations(activations or [*defaults] * 2, activation_alpha, activation_beta)
    x = tb.moveaxis(x, layout, 0)
    b = tb.full((len(reverses), 2 * w.shape[1]), 0, x.dtype) if b is None else b
    zeros = tb.full((x.shape[1], r.shape[2]), 0, x.dtype)

    def limit(gate: Tensor) -> Tensor:
        return gate if clip is None else tb.clip(gate, -clip, clip)

    results = []
    for n, reverse in enumerate(reverses):
        own = [function for _, function in zip(defaults, functions, strict=False)]
        if len(own) < len(defaults):
            raise CompileError(f"expected {len(defaults)} activations for each direction")
        bias, cell = make_cell(n, r[n], *tb.split_evenly(b[n], 2), limit, *own)
        initial = [zeros if state is None else tb.row(state, n, layout) for state in states]
        outputs, last = tb.recur(cell, project(x, w[n], n, bias), initial, lengths, reverse)
        if any(state is not None for state in states):
            last = [_unless_empty(state, x.shape[0], lengths) for state in last]
        results.append([outputs, *last])
    ys, *finals = zip(*results, strict=True)
    y = tb.moveaxis(tb.stack(ys, 1), 2, 0) if layout else tb.stack(ys, 1)
    return [y, *(tb.stack(final, layout) for final in finals)]


@rule("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    **rest: Any,
) -> list[Tensor]:
    def make_cell(
        _: int, r: Tensor, wb: Tensor, rb: Tensor, limit: Activation, f: Activation
    ) -> tuple[Tensor, Cell]:
        return wb + rb, lambda x, h: [f(limit(x + linear(h, r)))]

    return _layer(make_cell, ["Tanh"], x, w, r, b, lengths, [h], **rest)


@rule("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **rest: Any,
) -> list[Tensor]:
    def make_cell(
        _: int, r: Tensor, wb: Tensor, rb: Tensor, limit: Activation, f: Activation, g: Activation
    ) -> tuple[Tensor, Cell]:
        halves = [2 * r.shape[1], r.shape[1]]
        (r_gates, r_new), (b_gates, b_new) = tb.split(r, halves, 0), tb.split(rb, halves, 0)

        def cell(x: Tensor, h: Tensor) -> list[Tensor]:
            x_gates, x_new = tb.split(x, halves, 1)
            update, reset = tb.split_evenly(f(limit(x_gates + linear(h, r_gates, b_gates))), 2)
            if linear_before_reset:
                recalled = reset * linear(h, r_new, b_new)
            else:
                recalled = linear(reset * h, r_new, b_new)
            return [(1 - update) * g(limit(x_new + recalled)) + update * h]

        return wb, cell

    return _layer(make_cell, ["Sigmoid", "Tanh"], x, w, r, b, lengths, [h], **rest)


@rule("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    project: Product = _product,
    recall: Product = _product,
    *,
    input_forget: int = 0,
    **rest: Any,
) -> list[Tensor]:
    def make_cell(
        n: int, r: Tensor, wb: Tensor, rb: Tensor, limit: Activation, *functions: Activation
    ) -> tuple[Tensor, Cell]:
        f, g, squash = functions
        peeps = None if peepholes is None else tb.split_evenly(peepholes[n], 3)

        def cell(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            sums = tb.split_evenly(x + recall(h, r, n, None), 4)

            def gate(k: int, c: Tensor) -> Tensor:
                return f(limit(sums[k] if peeps is None else sums[k] + peeps[k] * c))

            enter = gate(0, c)
            c = (1 - enter if input_forget else gate(2, c)) * c + enter * g(limit(sums[3]))
            return [gate(1, c) * squash(c), c]

        return wb + rb, cell

    return _layer(
        make_cell, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, [h, c], project, **rest
    )


@rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(x: Tensor, w: Tensor, r: Tensor, *others: Any, **rest: Any) -> Any:
    """The weights are 8-bit codes, transposed. Each product quantises its other operand."""
    b, lengths, h, c, peepholes, w_scale, w_zero, r_scale, r_zero = others

    def product(codes: Tensor, scale: Tensor, zero: Tensor) -> Product:
        def apply(x: Tensor, _: Tensor, n: int, bias: Tensor | None) -> Tensor:
            own = codes[n] if codes.constant is None else tb.constant(codes.constant[n])
            return dynamic_quantize_matmul(x, own, scale[n], zero[n], bias)

        return apply

    products = product(w, w_scale, w_zero), product(r, r_scale, r_zero)
    w, r = tb.moveaxis(w, 1, 2), tb.moveaxis(r, 1, 2)
    return lstm(x, w, r, b, lengths, h, c, peepholes, *products, **rest)

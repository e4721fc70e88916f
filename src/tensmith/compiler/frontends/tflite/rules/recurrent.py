"""Recurrent layers. Their state is in variable inputs, and so lasts from one call to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.frontends.tflite.model import Layer
from tensmith.compiler.frontends.tflite.registry import activated, rule
from tensmith.compiler.frontends.tflite.rules.products import as_multiplied

_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class _Recurrence:
    """What a layer's options say."""

    layer: Layer
    reverse: bool = False

    def activate(self, x: Tensor) -> Tensor:
        return activated(x, self.layer.options["fused_activation_function"])

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        has_offset = self.layer.options["asymmetric_quantize_inputs"]
        return tb.linear(as_multiplied(x, self.layer, -1, has_offset), weight, bias)

    def clipped(self, x: Tensor, option: str) -> Tensor:
        limit = self.layer.options[option]
        return tb.clip(x, -limit, limit) if limit > 0 else x

    def run(
        self, cell: Callable[..., Sequence[Tensor]], x: Tensor, *states: Tensor
    ) -> list[Tensor]:
        """The outputs, then the last states. An input without an axis for time is one step."""
        if x.rank == 2:
            last = cell(x, *states)
            return [last[0], *last]
        time = 0 if self.layer.options.get("time_major", True) else 1
        y, last = tb.recur(cell, tb.moveaxis(x, time, 0), states, reverse=self.reverse)
        return [tb.moveaxis(y, 0, time), *last]

    def rnn(
        self, x: Tensor, weight: Tensor, recurrent: Tensor, bias: Tensor, h: Tensor
    ) -> list[Tensor]:
        def cell(projected: Tensor, h: Tensor) -> list[Tensor]:
            return [self.activate(projected + self.linear(h, recurrent))]

        return self.run(cell, self.linear(x, weight, bias), h)

    def lstm(
        self, x: Tensor, weights: Sequence[Any], h: Tensor, c: Tensor, norms: Sequence[Any] = ()
    ) -> list[Tensor]:
        """Weights are by gate: input, forget, cell and output. The input gate's may be absent."""
        if self.layer.options.get("diagonal_recurrent_tensors"):
            raise Unsupported("diagonal recurrent weights are not supported")
        gates = [n for n in range(4) if weights[n] is not None]
        forward, recurrent = (tb.concatenate([weights[k + n] for n in gates], 0) for k in (0, 4))
        peepholes, biases = dict(zip((0, 1, 3), weights[8:11], strict=True)), weights[11:15]
        projection, projection_bias = weights[15:17]

        def gate(n: int, sums: dict[int, Tensor], c: Tensor) -> Tensor:
            total = sums[n] if peepholes.get(n) is None else sums[n] + peepholes[n] * c
            if n < len(norms) and norms[n] is not None:
                total = tb.standardize(total, -1, _NORM_EPSILON)[0] * norms[n]
            return (self.activate if n == 2 else tb.sigmoid)(total + biases[n])

        def cell(projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            parts = tb.split_evenly(projected + self.linear(h, recurrent), len(gates))
            sums = dict(zip(gates, parts, strict=True))
            forget = gate(1, sums, c)
            admit = gate(0, sums, c) if 0 in sums else 1 - forget
            c = self.clipped(forget * c + admit * gate(2, sums, c), "cell_clip")
            h = gate(3, sums, c) * self.activate(c)
            if projection is not None:
                h = self.clipped(self.linear(h, projection, projection_bias), "proj_clip")
            return [h, c]

        batch = x.shape[0 if x.rank == 2 or not self.layer.options.get("time_major", True) else 1]
        y, *last = self.run(
            cell, self.linear(x, forward), *(s.reshape((batch, -1)) for s in (h, c))
        )
        return [y, *(new.reshape(old.shape) for new, old in zip(last, (h, c), strict=True))]


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(*inputs: Tensor, layer: Layer, fused_activation_function: int) -> list[Tensor]:
    return _Recurrence(layer).rnn(*inputs)


@rule("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Tensor, *rest: Any, layer: Layer, fused_activation_function: int, kernel_type: int = 0
) -> list[Tensor]:
    if kernel_type:
        raise Unsupported("the basic kernel is not supported")
    return _Recurrence(layer).lstm(x, rest[:17], rest[17], rest[18], rest[19:])


@rule("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    x: Tensor, *rest: Any, layer: Layer, fused_activation_function: int, merge_outputs: bool
) -> list[Tensor]:
    forward = _Recurrence(layer).rnn(x, *rest[:4])
    backward = _Recurrence(layer, reverse=True).rnn(x, *rest[4:8])
    return _joined(forward, backward, merge_outputs, rest[8:])


@rule("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    x: Tensor, *rest: Any, layer: Layer, fused_activation_function: int, merge_outputs: bool
) -> list[Tensor]:
    forward = _Recurrence(layer).lstm(x, rest[:17], rest[34], rest[35])
    backward = _Recurrence(layer, reverse=True).lstm(x, rest[17:34], rest[36], rest[37])
    return _joined(forward, backward, merge_outputs, rest[38:])


def _joined(
    forward: list[Tensor], backward: list[Tensor], merge: bool, auxiliary: Sequence[Tensor | None]
) -> list[Tensor]:
    if any(x is not None and x.size != 0 for x in auxiliary):
        raise Unsupported("auxiliary inputs are not supported")
    outputs = [forward[0], backward[0]]
    return [*([tb.concatenate(outputs, -1)] if merge else outputs), *forward[1:], *backward[1:]]


@rule("SVDF")
def svdf(
    x: Tensor,
    features: Tensor,
    times: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    layer: Layer,
    rank: int,
) -> list[Tensor]:
    """Each filter weighs the last few values of one feature, and `rank` filters make a unit."""
    newest = _Recurrence(layer).linear(x, features)[..., None]
    memory = tb.concatenate([tb.unflatten(state, 1, times.shape)[..., 1:], newest], -1)
    y = tb.sum(tb.unflatten(memory * times, 1, (-1, rank)), (2, 3))
    return [y if bias is None else y + bias, tb.flatten(memory, 1)]

"""RNN, GRU and LSTM, as loops. PyTorch's own decompositions would unroll them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, linear, sigmoid, tanh
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.frontends.torch.rules.creation import dropout


@dataclass(frozen=True)
class _Weights:
    """Those of one direction of one layer."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None

    def recall(self, h: Tensor) -> Tensor:
        return linear(h, self.hidden, self.hidden_bias)


def _lstm_cell(weights: _Weights, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    enter, forget, new, leave = tb.split_evenly(x + weights.recall(h), 4)
    c = sigmoid(forget) * c + sigmoid(enter) * tanh(new)
    h = sigmoid(leave) * tanh(c)
    return [h if weights.projection is None else linear(h, weights.projection), c]


def _gru_cell(weights: _Weights, x: Tensor, h: Tensor) -> list[Tensor]:
    x_reset, x_update, x_new = tb.split_evenly(x, 3)
    h_reset, h_update, h_new = tb.split_evenly(weights.recall(h), 3)
    new = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return [new + sigmoid(x_update + h_update) * (h - new)]


def _layers(
    cell: Callable[..., list[Tensor]],
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    depth: int,
    dropout_probability: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    dropout(x, dropout_probability if depth > 1 else 0, training)
    states = [initial] if isinstance(initial, Tensor) else initial
    directions = 1 + bidirectional
    count = len(parameters) // (depth * directions)
    x = tb.moveaxis(x, int(batch_first), 0)
    finals = []
    for layer in range(depth):
        outputs = []
        for n in range(layer * directions, (layer + 1) * directions):
            own = parameters[n * count : (n + 1) * count]
            weights = (
                _Weights(*own) if has_biases else _Weights(own[0], own[1], None, None, *own[2:])
            )
            y, last = tb.recur(
                partial(cell, weights),
                linear(x, weights.input, weights.input_bias),
                [state[n] for state in states],
                reverse=n % directions == 1,
            )
            outputs.append(y)
            finals.append(last)
        x = tb.concatenate(outputs, -1)
    return [tb.moveaxis(x, 0, int(batch_first)), *map(tb.stack, zip(*finals, strict=True))]


rule("lstm.input")(partial(_layers, _lstm_cell))
rule("gru.input")(partial(_layers, _gru_cell))
rule("rnn_tanh.input")(partial(_layers, lambda w, x, h: [tanh(x + w.recall(h))]))
rule("rnn_relu.input")(partial(_layers, lambda w, x, h: [tb.relu(x + w.recall(h))]))

"""A tiny decoder in ONNX with random weights, and ONNX Runtime as its oracle."""

from functools import cache

import numpy as np
import onnxruntime
from support.onnx_models import normal, parse

import tensmith
from conformance.tolerances import assert_close

STATE = {"past.*": "present.*"}
VOCABULARY, WIDTH, HEADS, POSITIONS = 50, 96, 3, 256
_CACHE = f"float[batch, {HEADS}, {{}}, {WIDTH // HEADS}]"


def decoder_onnx(seed=0, has_past=True):
    """One layer. Its positions follow the cache's length, and its mask covers the cache too."""
    past = ", ".join(f"{_CACHE.format('seen')} past.{name}" for name in ("key", "value"))
    present = ", ".join(f"{_CACHE.format('total')} present.{name}" for name in ("key", "value"))
    join = "Concat <axis = 2> (past.{}, {})" if has_past else "Identity({1})"
    heads = "\n".join(
        f"""{x}0 = MatMul(x, w{x})  {x}1 = Reshape({x}0, split)
            {x} = Transpose <perm = [0, 2, 1, 3]> ({x}1)"""
        for x in "qkv"
    )
    text = f"""
        (int64[batch, new] ids, int64[batch, total] mask{f", {past}" * has_past})
        => (float[batch, new, {VOCABULARY}] logits, {present}) {{
            first = {"Size(past.key)" if has_past else "Identity(zero)"}
            size = Size(ids)  count = Shape <start = 1> (ids)  n = Squeeze(count)
            rows = Div(size, n)  stride = Mul(rows, width)  start = Div(first, stride)
            end = Add(start, n)  positions = Range(start, end, one)  all = Range(zero, end, one)
            words = Gather(table, ids)  places = Gather(clock, positions)  x = Add(words, places)
            {heads}
            present.key = {join.format("key", "k")}
            present.value = {join.format("value", "v")}
            turned = Transpose <perm = [0, 1, 3, 2]> (present.key)  scores = MatMul(q, turned)
            column = Unsqueeze(positions, second)  causal = LessOrEqual(all, column)
            flags = Cast <to = 9> (mask)  wide = Unsqueeze(flags, middle)
            allowed = And(wide, causal)
            bias = Where(allowed, nothing, lowest)  masked = Add(scores, bias)
            weights = Softmax(masked)  mixed = MatMul(weights, present.value)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)  y = Reshape(back, merge)
            z = Add(x, y)  tied = Transpose(table)  logits = MatMul(z, tied)
        }}"""
    for name in ("past.key", "past.value", "present.key", "present.value"):
        text = text.replace(name, f'"{name}"')
    return parse(
        text,
        table=normal(VOCABULARY, WIDTH, seed=seed),
        clock=normal(POSITIONS, WIDTH),
        **{f"w{x}": normal(WIDTH, WIDTH, seed=n) / 20 for n, x in enumerate("qkv")},
        split=[0, 0, HEADS, WIDTH // HEADS],
        merge=[0, 0, WIDTH],
        width=WIDTH,
        zero=0,
        one=1,
        second=[1],
        middle=[1, 2],
        nothing=np.float32(0),
        lowest=np.float32(-1e30),
    )


@cache
def decoder(targets="cpu", capacity=POSITIONS, seed=0):
    return tensmith.compile(decoder_onnx(seed), targets=targets, state=STATE, capacity=capacity)


class Conversation:
    """Makes up tokens, and holds what a model makes of them to ONNX Runtime's logits."""

    def __init__(self, batch=1):
        self._session = onnxruntime.InferenceSession(decoder_onnx().SerializeToString())
        self._batch = batch
        self.past = [np.zeros((batch, HEADS, 0, WIDTH // HEADS), np.float32)] * 2

    def inputs(self, count):
        total = self.past[0].shape[2] + count
        ids = np.random.default_rng(total).integers(VOCABULARY, size=(self._batch, count))
        return ids, np.tile(np.arange(total) % 5 != 3, (self._batch, 1)).astype(np.int64)

    def say(self, count, *functions):
        ids, mask = self.inputs(count)
        feed = {"ids": ids, "mask": mask, "past.key": self.past[0], "past.value": self.past[1]}
        expected, *self.past = self._session.run(None, feed)
        for function in functions:
            assert_close(function(ids, mask), expected, 2e-5)


def counters(model):
    return next(iter(model.functions.values())).machine.resources.device.counters

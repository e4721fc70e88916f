"""Tiny batched models with state, and ONNX Runtime on one row at a time as their oracle."""

from functools import cache

import numpy as np
import onnxruntime
from support.onnx_models import normal, parse

import tensmith
from conformance.tolerances import assert_close

STATE = {"past_*": "present_*"}
VOCABULARY, HEADS, SHARED_HEADS, DEPTH, WINDOW = 20, 6, 2, 16, 21
POISON = VOCABULARY - 1  # a token that is embedded as NaN
WIDTH, POSITIONS = HEADS * DEPTH, 600


def batched_onnx(capped=False):
    """Grouped attention in a sliding window, and a sum of all tokens whose batch is not first.

    With `capped`, the scores go through a tanh, so that they are not one attention op.
    """
    cache = f"float[batch, {SHARED_HEADS}, {{}}, {DEPTH}]"
    heads = "\n".join(
        f"""{x}0 = MatMul(x, w{x})  {x}1 = Reshape({x}0, split)
            {x} = Transpose <perm = [0, 2, 1, 3]> ({x}1)"""
        for x in "qkv"
    )
    joined = "\n".join(
        f"""present_{x} = Concat <axis = 2> (past_{x}, {x})  {x}2 = Unsqueeze(present_{x}, third)
            {x}3 = Expand({x}2, groups)  all_{x} = Reshape({x}3, ungroup)"""
        for x in "kv"
    )
    text = f"""
        (int64[batch, new] ids, int64[batch, new] positions, {cache.format("seen")} past_k,
         {cache.format("seen")} past_v, float[1, batch, {WIDTH}] past_sum)
        => (float[batch, new, {VOCABULARY}] logits, {cache.format("total")} present_k,
            {cache.format("total")} present_v, float[1, batch, {WIDTH}] present_sum) {{
            words = Gather(table, ids)  places = Gather(clock, positions)  x = Add(words, places)
            {heads}
            count = Shape <start = 1> (ids)  before = Shape <start = 2, end = 3> (past_k)
            total = Add(before, count)  rows = Shape <end = 1> (ids)
            ungroup = Concat <axis = 0> (rows, heads, total, depth)
            {joined}
            start = Squeeze(before)  end = Squeeze(total)
            own = Range(start, end, one)  keys = Range(zero, end, one)
            column = Unsqueeze(own, second)  distance = Sub(column, keys)
            ages = Unsqueeze(positions, middle)  oldest = Min(ages, window)
            causal = GreaterOrEqual(distance, zero)  recent = LessOrEqual(distance, oldest)
            allowed = And(causal, recent)  bias = Where(allowed, nothing, lowest)
            turned = Transpose <perm = [0, 1, 3, 2]> (all_k)  dots = MatMul(q, turned)
            scores = {"Tanh" if capped else "Identity"}(dots)  masked = Add(scores, bias)
            weights = Softmax(masked)  mixed = MatMul(weights, all_v)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)  y = Reshape(back, merge)
            added = ReduceSum <keepdims = 0> (words, second)  present_sum = Add(past_sum, added)
            sums = Transpose <perm = [1, 0, 2]> (present_sum)  small = Tanh(sums)
            z = Add(y, small)  logits = MatMul(z, wo)
        }}"""
    table = normal(VOCABULARY, WIDTH)
    table[POISON] = np.nan
    return parse(
        text,
        table=table,
        clock=normal(POSITIONS, WIDTH),
        wq=normal(WIDTH, WIDTH, seed=1) / 20,
        wk=normal(WIDTH, SHARED_HEADS * DEPTH, seed=2) / 20,
        wv=normal(WIDTH, SHARED_HEADS * DEPTH, seed=3) / 20,
        wo=normal(WIDTH, VOCABULARY, seed=4),
        split=[0, 0, -1, DEPTH],
        merge=[0, 0, WIDTH],
        groups=[1, 1, HEADS // SHARED_HEADS, 1, 1],
        heads=[HEADS],
        depth=[DEPTH],
        zero=0,
        one=1,
        second=[1],
        third=[2],
        middle=[1, 3],
        window=WINDOW,
        nothing=np.float32(0),
        lowest=np.float32(-1e30),
    )


@cache
def batched(targets="cpu", rows=4, capacity=POSITIONS, cache=None, capped=False):
    options = {"rows": rows, "capacity": capacity, "cache": cache}
    return tensmith.compile(batched_onnx(capped), targets=targets, state=STATE, **options)


class Rows:
    """Does to each row's own arrays what is done to a model, and compares."""

    def __init__(self, model, capped=False, tolerance=2e-5):
        self.model, self._tolerance = model, tolerance
        self._session = onnxruntime.InferenceSession(batched_onnx(capped).SerializeToString())
        self._random = np.random.default_rng(0)
        self.states = [self._empty() for _ in model.lengths]

    @property
    def lengths(self):
        return tuple(state["past_k"].shape[2] for state in self.states)

    def inputs(self, rows, count):
        ids = self._random.integers(POISON, size=(len(rows), count))
        return ids, np.array(self.lengths)[rows, None] + np.arange(count)

    def say(self, rows, count, ids=None):
        made_up, positions = self.inputs(rows, count)
        ids = made_up if ids is None else np.array(ids)
        named = {"rows": rows} if len(self.model.inputs) > 2 else {}
        logits = self.model(ids, positions, **named)
        for n, row in enumerate(rows):
            feed = {"ids": ids[n : n + 1], "positions": positions[n : n + 1], **self.states[row]}
            expected, *new = self._session.run(None, feed)
            self.states[row] = dict(zip(self.states[row], new, strict=True))
            assert_close(logits[n : n + 1], expected, self._tolerance)
        assert self.model.lengths == self.lengths
        return logits

    def truncate(self, row, length):
        self.model.truncate(length, row=row)
        for name in ("past_k", "past_v"):
            self.states[row][name] = self.states[row][name][:, :, :length]

    def reset(self, row):
        self.model.reset(row=row)
        self.states[row] = self._empty()

    def _empty(self):
        cache = np.zeros((1, SHARED_HEADS, 0, DEPTH), np.float32)
        return {"past_k": cache, "past_v": cache, "past_sum": np.zeros((1, 1, WIDTH), np.float32)}

"""Complex tensors inside a model, each as two real ones."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import fx
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.torch.arrays import as_array


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    @classmethod
    def of_pairs(cls, pairs: Tensor) -> Complex:
        return cls(pairs[..., 0], pairs[..., 1])

    def pairs(self) -> Tensor:
        return tb.stack([self.real, self.imag], -1)

    def magnitude(self) -> Tensor:
        """Squares only the parts' ratio, since their own squares may overflow or vanish."""
        a, b = abs(self.real), abs(self.imag)
        larger = tb.maximum(a, b)
        ratio = tb.where(tb.equal(a, b), 1, tb.minimum(a, b) / larger)  # two zeros or infinities
        return larger * tb.sqrt(1 + ratio * ratio)


def constant(value: torch.Tensor) -> Tensor | Complex:
    if not value.is_complex():
        return tb.constant(as_array(value))
    plain = value.detach().resolve_conj()
    return Complex(tb.constant(as_array(plain.real)), tb.constant(as_array(plain.imag)))


def is_involved(node: fx.Node) -> bool:
    """Whether the node takes or gives a complex tensor."""
    traced = pytree.tree_leaves([n.meta.get("val") for n in (node, *node.all_input_nodes)])
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in traced)

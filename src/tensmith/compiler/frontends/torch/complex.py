"""Where a traced model has complex tensors."""

import torch
from torch import fx
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.torch.arrays import as_array


def constant(value: torch.Tensor) -> Tensor | Complex:
    if not value.is_complex():
        return tb.constant(as_array(value))
    plain = value.detach().resolve_conj()
    return Complex(tb.constant(as_array(plain.real)), tb.constant(as_array(plain.imag)))


def is_involved(node: fx.Node) -> bool:
    """Whether the node takes or gives a complex tensor."""
    traced = pytree.tree_leaves([n.meta.get("val") for n in (node, *node.all_input_nodes)])
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in traced)

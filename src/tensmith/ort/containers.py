"""Outputs that are sequences or optionals. A program gives plain tensors in their place."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from tensmith.ort.interface import NodeArg

DOMAIN = "tensmith.ort"
FUNCTIONS = (
    f"""
    <domain: "{DOMAIN}", opset_import: ["" : 18]>
    Unwrap (optional, otherwise) => (is_there, contents) {{
        is_there = OptionalHasElement(optional)
        contents = If(is_there) <
            then_branch = some () => (element) {{ element = OptionalGetElement(optional) }},
            else_branch = none () => (other) {{ other = Identity(otherwise) }}>
    }}""",
    f"""
    <domain: "{DOMAIN}", opset_import: ["" : 18]>
    Join (sequence, empty) => (elements, sizes) {{
        flat = Constant<value = int64[1] {{-1}}>()
        no_sizes = Constant<value = int64[0] {{}}>()
        count = SequenceLength(sequence)
        first_elements = SequenceConstruct(empty)
        first_sizes = SequenceConstruct(no_sizes)
        all_elements, all_sizes = Loop(count, , first_elements, first_sizes) <
            body = turn (n, goes_on, elements_so_far, sizes_so_far)
                => (goes_on, more_elements, more_sizes) {{
                item = SequenceAt(sequence, n)
                own_elements = Reshape(item, flat)
                shape = Shape(item)
                rank = Shape(shape)
                own_sizes = Concat<axis = 0>(rank, shape)
                more_elements = SequenceInsert(elements_so_far, own_elements)
                more_sizes = SequenceInsert(sizes_so_far, own_sizes)
            }}>
        elements = ConcatFromSequence<axis = 0>(all_elements)
        sizes = ConcatFromSequence<axis = 0>(all_sizes)
    }}""",
)
"""In ONNX's syntax. `Join` gives the items' elements end to end, and the rank and sizes of each."""


def unpack(ports: Sequence[NodeArg], results: Sequence[Any]) -> list[Any]:
    rest, outputs = iter(results), []
    for port in ports:
        is_there = next(rest) if port.is_optional else True
        contents = list(_split(next(rest), next(rest))) if port.is_sequence else next(rest)
        outputs.append(contents if is_there else None)
    return outputs


def _split(elements: NDArray[Any], sizes: NDArray[Any]) -> Iterator[NDArray[Any]]:
    numbers, start = iter(sizes.tolist()), 0
    for rank in numbers:
        shape = [next(numbers) for _ in range(rank)]
        yield elements[start : (start := start + math.prod(shape))].reshape(shape)

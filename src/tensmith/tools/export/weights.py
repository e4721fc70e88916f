"""A model's weights, one after another, as kernels read them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from tensmith.errors import CompileError
from tensmith.formats.blobs import Blob

ALIGNMENT = 64


def check_size(blobs: Sequence[Blob], most: int, holder: str) -> None:
    if (total := sum(blob.size for blob in blobs)) > most:
        raise CompileError(
            f"{holder} holds {most:,} bytes of weights, but this model has {total:,}; "
            "`weights` stores them in fewer bits"
        )


def ranges(blobs: Sequence[Blob]) -> list[tuple[int, int]]:
    """The offset and the size of each among the `padded` bytes."""
    offsets = accumulate((blob.size + -blob.size % ALIGNMENT for blob in blobs), initial=0)
    return [(offset, blob.size) for offset, blob in zip(offsets, blobs, strict=False)]


def padded(blobs: Iterable[Blob]) -> Iterator[bytes | memoryview]:
    """A last empty blob still gets an address among them."""
    for blob in blobs:
        yield from (blob.data, bytes(-blob.size % ALIGNMENT))
    yield bytes(ALIGNMENT)

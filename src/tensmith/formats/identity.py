"""Whether a saved state is that of a model, perhaps as another version compiled it."""

from typing import NamedTuple


class Identity(NamedTuple):
    """Three hashes, which files hold with colons between. Early files hold only the first."""

    ops: str
    """Of the imported ops and all their numbers. It changes with the importer."""
    weights: str
    importer: str

    def __str__(self) -> str:
        return ":".join(self)


def may_be_same_model(first: str, second: str) -> bool:
    """Compares as much as the two have in common."""
    a, b = (Identity(*f"{text}::".split(":")[:3]) for text in (first, second))
    if a.importer == b.importer:
        return a.ops == b.ops
    return a.weights == b.weights or not (a.weights and b.weights)

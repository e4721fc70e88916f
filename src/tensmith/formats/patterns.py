"""Names of inputs in which a `*` stands for any text, as in `past.*.key`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


def matches(pattern: str, names: Iterable[str]) -> Iterator[re.Match[str]]:
    """Each `*` is a group."""
    wildcard = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    return filter(None, map(wildcard.fullmatch, names))


def expand(given: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """What `given` says of each name. Of keys that match one, the one with most fixed text holds.

    A key that matches no name is kept as it is, for the caller to refuse.
    """
    expanded: dict[str, T] = {}
    for key in sorted(given, key=lambda key: (key in names, len(str(key).replace("*", "")))):
        found = [] if key in names else [match.string for match in matches(str(key), names)]
        expanded |= dict.fromkeys(found or [key], given[key])
    return expanded

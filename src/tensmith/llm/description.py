"""What a compiled language model holds besides its code. It lies in the program's metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tensmith.errors import LoadError

_TOKENIZER = "llm.tokenizer"
_REST = "llm.description"


@dataclass(frozen=True)
class Generating:
    """From the model's `generation_config.json`. Tokens are given by their ids."""

    start: int | None
    """What the decoder reads first, if it has no prompt of its own."""
    stop: list[int]
    opening: list[list[int]]
    """The choices for each of an answer's first tokens, such as its language and its task."""
    suppressed: list[int]
    suppressed_first: list[int]
    """For the token after the opening."""
    defaults: dict[str, Any]
    """Of the arguments of `generate`."""


@dataclass(frozen=True)
class Description:
    tokenizer: str
    """The text of a `tokenizer.json`."""
    template: str | None
    named_tokens: dict[str, str]
    """Such as `bos_token`, for the template."""
    generating: Generating
    vocabulary: int
    capacity: int
    rewinds: bool
    """Whether truncating a row forgets the later tokens. A recurrent layer cannot."""
    rounds: bool
    """Whether activations are rounded, which magnifies the effect of reading in other pieces."""

    def to_metadata(self) -> dict[str, str]:
        fields = asdict(self)
        return {_TOKENIZER: fields.pop("tokenizer"), _REST: json.dumps(fields)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Description:
        if _REST not in metadata:
            raise LoadError(
                "this program has no tokenizer, so it is for tensmith.load; "
                "a language model is compiled from its folder or its name on the hub"
            )
        try:
            fields = json.loads(metadata[_REST])
            fields["generating"] = Generating(**fields["generating"])
            return cls(metadata[_TOKENIZER], **fields)
        except (KeyError, TypeError, ValueError) as error:
            raise LoadError(f"cannot read the language model's description: {error}") from None

"""From what a caller gives to the tokens that the model reads."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from tokenizers import Tokenizer

from tensmith.errors import InputError
from tensmith.llm.description import Description
from tensmith.llm.templates import ChatTemplate

_WEDGE = "\ufdd0"  # Unicode reserves this for a program's own use, so no text has it.
_CHARACTERS_PER_TOKEN = 64  # A text with more than this for each position is not even tokenised.


class Prompts:
    def __init__(self, description: Description, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._vocabulary = tokenizer, description.vocabulary
        self._capacity = description.capacity
        self._added = tokenizer.get_added_tokens_decoder()
        self.special = {id for id, token in self._added.items() if token.special}
        source = description.template
        self.template = ChatTemplate(source, description.named_tokens) if source else None

    def of(self, prompt: Any, variables: Mapping[str, Any]) -> list[int]:
        if isinstance(prompt, str):
            return self.of_text(prompt)
        if is_chat(prompt):
            return self.of_messages(prompt, variables)
        if len(getattr(prompt, "shape", ())) > 0:  # of NumPy or PyTorch
            prompt = prompt.tolist()
        if not isinstance(prompt, list | tuple) or not prompt:
            raise InputError(
                f"the prompt must be a text, messages or the ids of tokens, but is {prompt!r:.40}"
            )
        return self.of_ids(prompt)

    def of_text(self, text: str, *, is_whole: bool = True) -> list[int]:
        """A whole text gets the tokens that mark its start or end, unless it spells them itself."""
        tokens: list[int] = self._encode(text, add_special_tokens=is_whole).ids
        is_doubled = is_whole and tokens[1:2] == tokens[:1] and self.special.issuperset(tokens[:1])
        if is_doubled and self._encode(text).ids[:2] != tokens[:2]:
            del tokens[0]
        return self.of_ids(tokens)

    def of_prefix(self, text: str, opening: Sequence[Sequence[int]]) -> list[int]:
        """Words come after the `opening`. A token that was added to the vocabulary replaces it."""
        tokens = self.of_text(text, is_whole=False)
        for place, [first, *others] in enumerate(opening):
            if place < len(tokens) and tokens[place] not in {first, *others, *self._added}:
                if others:
                    example = self._tokenizer.id_to_token(first)
                    raise InputError(f"prefix needs a token such as {example} before its words")
                tokens.insert(place, first)
        return tokens

    def of_ids(self, tokens: Sequence[Any]) -> list[int]:
        for token in tokens:
            if not isinstance(token, Integral) or not 0 <= int(token) < self._vocabulary:
                raise InputError(
                    f"the prompt has {token!r:.40}, but tokens are from 0 to {self._vocabulary - 1}"
                )
        return [int(token) for token in tokens]

    def of_messages(self, messages: Sequence[Any], variables: Mapping[str, Any]) -> list[int]:
        """Only the template can write a special token. In a message, its spelling is plain text.

        A wedge in each such spelling keeps the tokenizer from seeing it, and is then taken out.
        """
        if self.template is None:
            raise InputError("this model has no chat template, so give it a text, not messages")
        plain = [_checked(number, message) for number, message in enumerate(messages)]
        self._limit(sum(len(each["content"] or "") + _CHARACTERS_PER_TOKEN for each in plain))
        try:
            text = self.template.render(self._wedged(plain), self._wedged(variables))
        except RecursionError:
            raise InputError("the messages or the variables are nested too deeply") from None
        encoding = self._encode(text)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        return self.of_ids([id for id, (start, end) in spans if text[start:end] != _WEDGE])

    def _wedged(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._wedged(key): self._wedged(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._wedged(item) for item in value]
        if not isinstance(value, str):
            return value
        encoding = self._encode(value)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        spelled = [(start, value[start:end]) for id, (start, end) in spans if id in self.special]
        # Some tokens take in the space around them.
        cuts = [start + len(word.rstrip()) - 1 for start, word in spelled if len(word.strip()) > 1]
        return _WEDGE.join(value[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))

    def _encode(self, text: str, add_special_tokens: bool = False) -> Any:
        self._limit(len(text))
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode: {error.reason}") from None
        return self._tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def _limit(self, characters: int) -> None:
        if characters > _CHARACTERS_PER_TOKEN * self._capacity:
            raise PromptTooLong(
                f"the prompt is far too long, for the model holds {self._capacity} tokens"
            )


class PromptTooLong(InputError):
    """The prompt leaves the model no room for an answer."""


def is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and any(isinstance(x, Mapping) for x in prompt[:1])


def _checked(number: int, message: object) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"message {number} must be a dict with a role and a content")
    content = message.get("content")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) and not (content is None and message.get("tool_calls")):
        raise InputError(f"the content of message {number} must be text")
    return {**message, "content": content}


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)

"""Tiny tokenizers of the two usual kinds, and a chat template for them."""

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SPECIAL = ("<s>", "</s>", "<|turn|>", "<|end|>")
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_PAIRS = [(a, b) for a in "aeinost" for b in "dehlnrst"]


def _finished(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_special_tokens([*SPECIAL])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


def _numbered(*tokens: str) -> dict[str, int]:
    distinct = dict.fromkeys([*SPECIAL, *tokens, *map("".join, _PAIRS)])
    return {token: number for number, token in enumerate(distinct)}


def byte_level() -> Tokenizer:
    """As GPT-2's."""
    vocabulary = _numbered(*sorted(pre_tokenizers.ByteLevel.alphabet()))
    tokenizer = Tokenizer(models.BPE(vocabulary, _PAIRS))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _finished(tokenizer)


def sentence_piece() -> Tokenizer:
    """As Llama 2's: it drops a text's first space, and has a token for each byte."""
    vocabulary = _numbered("▁", *"adehilnorst", *(f"<0x{byte:02X}>" for byte in range(256)))
    tokenizer = Tokenizer(models.BPE(vocabulary, _PAIRS, byte_fallback=True))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return _finished(tokenizer)

"""Tiny language models with random weights, saved as transformers saves real ones."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SPECIAL = ("<s>", "</s>", "<|turn|>", "<|end|>")
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 400,
    "initializer_range": 0.3,  # With the usual weights, a token hardly depends on earlier ones.
    "bos_token_id": 0,
    "eos_token_id": [1, 3],
    "pad_token_id": 1,
}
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


def save(folder, kind: str = "llama", seed: int = 0, **changes):
    """Returns the model. A change to None leaves that field to the family."""
    fields = {name: value for name, value in (SIZES | changes).items() if value is not None}
    config = hf.AutoConfig.for_model(kind, **fields)
    loader = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    loader = hf.AutoModelForSpeechSeq2Seq if "num_mel_bins" in changes else loader
    torch.manual_seed(seed)
    model = loader.from_config(config).eval()
    hf.logging.disable_progress_bar()
    model.save_pretrained(folder)
    named = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    hf.PreTrainedTokenizerFast(tokenizer_object=byte_level(), **named).save_pretrained(folder)
    return model


def greedy(model, prompt, count: int) -> list[int]:
    """The tokens that transformers generates."""
    inputs = torch.as_tensor(prompt)[None]
    mask = {} if inputs.is_floating_point() else {"attention_mask": torch.ones_like(inputs)}
    tokens = hf.GenerationMixin.generate(
        model, inputs, **mask, max_new_tokens=count, do_sample=False, num_beams=1
    )
    return tokens[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist()

"""Tiny language models with random weights, saved as transformers saves real ones."""

import torch
import transformers as hf

from conformance._tokenizers import TEMPLATE, byte_level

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
        model,
        inputs,
        **mask,
        max_new_tokens=count,
        do_sample=False,
        num_beams=1,
        forced_eos_token_id=None,
    )
    return tokens[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist()

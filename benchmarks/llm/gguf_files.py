"""What llama.cpp needs of a Llama with SmolLM's tokenizer: its weights, and their importance."""

import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers as hf


def write_weights(name: str, path: Path) -> None:
    model, writer = _pretrained(name), gguf.GGUFWriter(path, "llama")
    _add_sizes(writer, model.config)
    _add_vocabulary(writer, hf.AutoTokenizer.from_pretrained(name))
    _add_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_importance(name: str, windows: list[list[int]], path: Path) -> None:
    """The mean square of each input of each matrix, as `llama-imatrix --process-output` has it."""
    model, squares = _pretrained(name), defaultdict(float)

    def note(key: str, _: object, inputs: tuple[torch.Tensor]) -> None:
        squares[key] += inputs[0].square().mean((0, 1)).numpy() / len(windows)

    for key, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(partial(note, _renamed(f"{key}.weight", model)))
    for window in windows:
        model(torch.tensor([window]), use_cache=False)
    np.savez(path, **squares)


def _pretrained(name: str) -> hf.PreTrainedModel:
    return hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)


def _add_sizes(writer: gguf.GGUFWriter, config: hf.LlamaConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: hf.PreTrainedTokenizerBase) -> None:
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)


def _add_weights(writer: gguf.GGUFWriter, model: hf.PreTrainedModel) -> None:
    for name, parameter in model.named_parameters():  # which lists tied weights once
        array = parameter.detach().numpy()
        if re.search(r"\.[qk]_proj\.", name):
            array = _interleaved(array, model.config.head_dim)
        writer.add_tensor(_renamed(name, model), array)


def _renamed(name: str, model: hf.PreTrainedModel) -> str:
    if name == "lm_head.weight" and model.config.tie_word_embeddings:
        return "token_embd.weight"
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    return names.get_name(name, (".weight",))


def _interleaved(weights: np.ndarray, head_size: int) -> np.ndarray:
    """llama.cpp rotates neighbouring features, where transformers pairs a head's two halves."""
    halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)

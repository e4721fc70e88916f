"""llama.cpp as a peer: a GGUF file of the same weights, and the figures of its `llama-bench`."""

import json
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np
import transformers as hf

from examples.export_decoder import pretrained

# Like ours, the integer types have an f16 scale for every 32 weights.
TYPES = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def gguf_file(name: str, format: str, folder: Path) -> Path:
    """For a Llama whose tokenizer is SmolLM's. It is written if it is not there yet."""
    path = folder / f"{format}.gguf"
    if not path.exists():
        model, partial = pretrained(name), path.with_suffix(".partial")
        writer = gguf.GGUFWriter(partial, "llama")
        _add_sizes(writer, model.config)
        _add_vocabulary(writer, hf.AutoTokenizer.from_pretrained(name))
        _add_weights(writer, model, gguf.GGMLQuantizationType[TYPES[format]])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.rename(path)
    return path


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


def _add_weights(
    writer: gguf.GGUFWriter, model: hf.PreTrainedModel, type: gguf.GGMLQuantizationType
) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():  # which lists tied weights once
        array, new_name = parameter.detach().numpy(), names.get_name(name, (".weight",))
        if re.search(r"\.[qk]_proj\.", name):
            array = _interleaved(array, model.config.head_dim)
        if array.ndim == 1:
            writer.add_tensor(new_name, array)
        else:
            writer.add_tensor(new_name, gguf.quants.quantize(array, type), raw_dtype=type)


def _interleaved(weights: np.ndarray, head_size: int) -> np.ndarray:
    """llama.cpp rotates neighbouring features, where transformers pairs a head's two halves."""
    halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def rates(program: str, model: Path, threads: int, prompt: int, steps: int) -> tuple[float, float]:
    """Tokens a second in the prompt, and in decoding after it."""

    def rate(*test: object) -> float:
        command = [program, "-m", model, "-t", threads, "-r", 2, "-o", "json", *test]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
        return json.loads(done.stdout)[0]["samples_ts"][-1]

    return rate("-p", prompt, "-n", 0), rate("-p", 0, "-n", steps, "-d", prompt)

"""Generated tokens against transformers', alone and with eight conversations at once.

Each family is a tiny model with random weights, and real models are downloaded. TENSMITH_FAMILIES
names those to run, with commas between, or is "all".
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tensmith
from conformance import Absent, Suite, devices
from tensmith.tools.model_folders import folder_of

_EXPERTS = {"num_experts_per_tok": 2, "num_hidden_layers": 1}
_WINDOWS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_OWN_HEADS = {"num_key_value_heads": None, "head_dim": None}
_WITH_ENCODER = {**_OWN_HEADS, "decoder_start_token_id": 0, "eos_token_id": 1}
_AS_BART = {
    **_WITH_ENCODER,
    **{f"{half}_attention_heads": 4 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 48 for half in ("encoder", "decoder")},
    "decoder_layers": 2,
    "init_std": 0.3,
}
_LONG_ROPE = {
    "rope_type": "longrope",
    "factor": 2.0,
    "short_factor": [1.5] * 4,
    "long_factor": [4.0] * 4,
}

USUAL = {
    "llama": {},
    "qwen3": {},
    "gemma3_text": _WINDOWS,
    "phi3": {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 300},
    "gpt2": _OWN_HEADS,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mixtral": {**_EXPERTS, "num_local_experts": 4},
    "t5": {**_WITH_ENCODER, "d_ff": 48, "d_kv": 8, "num_decoder_layers": 2},
    "whisper": {
        **_AS_BART,
        "num_mel_bins": 8,
        "max_source_positions": 20,
        "begin_suppress_tokens": [5],
    },
}
OTHERS = {
    "bart": _AS_BART,
    "bloom": _OWN_HEADS,
    "cohere": {},
    "falcon": _OWN_HEADS,
    "gemma": {},
    "gemma2": _WINDOWS,
    "gpt_bigcode": _OWN_HEADS,
    "gpt_neox": _OWN_HEADS,
    "gpt_oss": {**_WINDOWS, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gptj": {**_OWN_HEADS, "rotary_dim": 4},
    "granite": {},
    "granitemoe": {**_EXPERTS, "num_local_experts": 4},
    "llama4_text": {
        "num_local_experts": 4,
        "intermediate_size_mlp": 48,
        "attention_chunk_size": 8,
        "no_rope_layers": [1, 0],
        "floor_scale": 16,
    },
    "mamba": {"state_size": 4},
    "mistral": {"sliding_window": 6},
    "olmo": {},
    "olmo2": {},
    "opt": {**_OWN_HEADS, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
    "phi": {},
    "qwen2": {},
    "qwen3_moe": {**_EXPERTS, "num_experts": 4, "moe_intermediate_size": 16},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
        **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
    },
    "smollm3": {"no_rope_layers": [1, 0]},
    "stablelm": {},
    "starcoder2": {"sliding_window": 6},
}
_ONE_ROW = ("bart", "llama4_text")
_PRETRAINED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
_CHOICES = {
    "": [*USUAL, *_PRETRAINED],
    "all": [*USUAL, *OTHERS, *_PRETRAINED, "google-t5/t5-small"],
}
_LENGTHS = (1, 2, 3, 7, 12, 33, 129, 150)
_STORY = "The old lighthouse stood on a rock in the sea, and every night its keeper lit the lamp. "
_COUNT = 24


def run(corpora: Path | None) -> Iterator[Suite]:
    chosen = os.environ.get("TENSMITH_FAMILIES", "")
    names = _CHOICES.get(chosen) or chosen.split(",")
    yield _suite("language models, tiny", _tiny, [name for name in names if "/" not in name])
    for device in devices()[1:] if "llama" in names else ():
        yield _suite(f"language models, on {device}", partial(_tiny, device=device), ["llama"])
    try:
        folders = [folder_of(name) for name in names if "/" in name]
    except tensmith.CompileError as error:
        raise Absent(str(error)) from None
    yield _suite("language models, pretrained", _pretrained, folders)


def _suite(title: str, compare, names) -> Suite:
    suite = Suite(title)
    for name in names:
        try:
            problem = compare(name)
        except tensmith.Error as error:
            problem = str(error)
        if problem:
            suite.failed[str(name)] = problem
        else:
            suite.passed += 1
    return suite


def _tiny(kind: str, device: str = "cpu") -> str | None:
    from conformance._language_models import save

    changes, random = (USUAL | OTHERS)[kind], np.random.default_rng(0)
    prompts = [random.integers(4, 300, length).tolist() for length in _LENGTHS]
    if bins := changes.get("num_mel_bins"):
        shape = len(_LENGTHS), bins, 2 * changes["max_source_positions"]
        prompts = [*random.standard_normal(shape, np.float32)]
    with tempfile.TemporaryDirectory() as folder:
        reference = save(folder, kind, **changes)
        with tensmith.llm.load(
            tensmith.llm.compile(folder, targets=device), device=device
        ) as model:
            if (model.rows == 1) != (kind in _ONE_ROW):
                return f"it has {model.rows} rows"
            return _difference(model, reference, prompts)


def _pretrained(folder: Path) -> str | None:
    import transformers as hf

    is_seq2seq = hf.AutoConfig.from_pretrained(folder).is_encoder_decoder
    loader = hf.AutoModelForSeq2SeqLM if is_seq2seq else hf.AutoModelForCausalLM
    with tensmith.llm.load(tensmith.llm.compile(folder), threads=1) as model:
        story = model.tokenizer.encode(_STORY * 10).ids
        prompts = [story[start : start + length] for start, length in enumerate(_LENGTHS)]
        return _difference(model, loader.from_pretrained(folder, dtype="float32"), prompts)


def _difference(model, reference, prompts) -> str | None:
    from conformance._language_models import greedy

    def start(prompt):
        return model.generate(prompt, max_tokens=_COUNT, temperature=0)

    expected = [greedy(reference, prompt, _COUNT) for prompt in prompts]
    for company, answers in ("at once", [*map(start, prompts)]), ("alone", map(start, prompts)):
        for number, (answer, tokens) in enumerate(zip(answers, expected, strict=True)):
            "".join(answer)
            if answer.tokens != tokens:
                return f"prompt {number}, {company}: {answer.tokens}, not {tokens}"
    return None

"""Reads a model's folder with transformers, and runs none of the folder's own code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from tensmith.errors import CompileError, Error, InputError
from tensmith.llm.description import Generating
from tensmith.llm.settings import Settings

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_POSITIONS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
_GENERATION = "generation_config.json"
_SAMPLING = ("temperature", "top_k", "top_p", "min_p")
_ALWAYS = {"repetition_penalty": "repetition_penalty", "stop_strings": "stop"}
_QUOTED_LINES = 4


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Transformers may raise anything."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).strip().splitlines()[:_QUOTED_LINES])
        if "trust_remote_code" in cause:  # It would advise what cannot be done here.
            raise CompileError(f"{failure}: a repository's own code is never run") from error
        raise CompileError(f"{failure}: {type(error).__name__}: {cause}") from error


@contextmanager
def quiet() -> Iterator[None]:
    """Its advice is for those who run a model in PyTorch."""
    verbosity, had_bars = hf.logging.get_verbosity(), hf.logging.is_progress_bar_enabled()
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    try:
        yield
    finally:
        hf.logging.set_verbosity(verbosity)
        if had_bars:
            hf.logging.enable_progress_bar()


def read_config(folder: Path) -> Any:
    with explained("cannot read the model's config.json"):
        fields, _ = hf.PreTrainedConfig.get_config_dict(folder, local_files_only=True)
        if (kind := fields.get("model_type")) not in hf.CONFIG_MAPPING:
            raise CompileError(
                f"transformers {hf.__version__} has no model of the type {kind!r}, "
                "and a repository's own code is never run"
            )
        if fields.get("quantization_config"):
            raise CompileError("these weights are quantised; compile the original, with weights=")
        if fields.get("transformers_weights") or (folder / "adapter_config.json").exists():
            raise CompileError("this model takes weights from elsewhere; merge them, and save it")
        # The file may name kernels, which transformers would fetch and run.
        chosen = {"attn_implementation": None, "experts_implementation": None}
        return hf.AutoConfig.from_pretrained(folder, **chosen, **_SAFELY)


def read_model(folder: Path, config: Any) -> Any:
    if (folder / _GENERATION).exists():  # Transformers passes over one that is damaged.
        with explained(f"cannot read the model's {_GENERATION}"):
            hf.GenerationConfig.from_pretrained(folder, local_files_only=True)
    with explained("cannot read the model"):
        model, report = _loader_for(config).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # Its own error points to a report that is not shown.
            **_SAFELY,
        )
    if missing := sorted(report["missing_keys"]):  # Transformers makes them up.
        raise CompileError(f"{type(model).__name__} needs the weight {missing[0]}, which is absent")
    if mismatched := report["mismatched_keys"]:
        name, found, wanted = min(mismatched)
        raise CompileError(
            f"the weight {name} has the shape {tuple(found)}, "
            f"but config.json makes it {tuple(wanted)}"
        )
    return model.eval().requires_grad_(False)


def _loader_for(config: Any) -> Any:
    encoder_decoders = hf.AutoModelForSeq2SeqLM, hf.AutoModelForSpeechSeq2Seq
    for loader in encoder_decoders if config.is_encoder_decoder else [hf.AutoModelForCausalLM]:
        if type(config) in loader._model_mapping:
            return loader
    raise CompileError(
        f"a model of the type {config.model_type!r} does not generate text; "
        "compile it as a PyTorch module"
    )


def read_tokenizer(folder: Path, config: Any) -> Any:
    with explained("cannot read the tokenizer"):
        tokenizer = hf.AutoTokenizer.from_pretrained(folder, config=config, **_SAFELY)
    names = {"tokenizer.json", *tokenizer.vocab_files_names.values()} - {"tokenizer_config.json"}
    if not any((folder / name).is_file() for name in names):  # Transformers makes an empty one.
        raise CompileError(f"{folder} has no tokenizer; save the model's own there")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CompileError(f"{type(tokenizer).__name__} has no form as a tokenizer.json")
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def template_of(tokenizer: Any) -> str | None:
    templates = tokenizer.chat_template
    return (templates.get("default") if isinstance(templates, dict) else templates) or None


def limit_positions(model: Any, capacity: int) -> int:
    """The most tokens, up to `capacity`, that the model can take.

    Some rotary embeddings change their frequencies past a length, which makes a cache stale. They
    are fixed here at those for a short text, and the model is held to that length.
    """
    config = model.config.get_text_config(decoder=True)
    limits = [getattr(config, name, None) for name in _POSITIONS]
    for module in model.modules():
        kinds = getattr(module, "rope_type", {})
        for layers, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if kind == "longrope":
                rope = config.rope_parameters[layers] if layers else config.rope_parameters
                limits.append(rope["original_max_position_embeddings"])
            if kind in ("longrope", "dynamic"):
                module.rope_type = {**module.rope_type, layers: "default"} if layers else "default"
    return min([capacity, *(limit for limit in limits if isinstance(limit, int) and limit > 0)])


def generating_of(model: Any, vocabulary: int) -> Generating:
    given = {key: v for key, v in model.generation_config.to_dict().items() if v is not None}

    def tokens(key: str) -> list[int]:
        ids = value if isinstance(value := given.get(key, []), list) else [value]
        if not all(isinstance(id, int) for id in ids):
            raise CompileError(f"in {_GENERATION}, {key} must be ids, but is {value!r:.40}")
        return [id for id in ids if 0 <= id < vocabulary]

    starts = [*tokens("decoder_start_token_id"), *tokens("bos_token_id")]
    languages = [*given.get("lang_to_id", {}).values()]
    task = [given["task_to_id"]["transcribe"]] if "task_to_id" in given else []
    opening = tokens("forced_bos_token_id"), languages, task, tokens("no_timestamps_token_id")
    return Generating(
        start=starts[0] if starts else None,
        stop=tokens("eos_token_id"),
        opening=[choices for choices in opening if choices and model.config.is_encoder_decoder],
        suppressed=tokens("suppress_tokens"),
        suppressed_first=tokens("begin_suppress_tokens"),
        defaults=_defaults(given),
    )


def _defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {"temperature": 1.0} if given.get("do_sample") else {}
    names = {name: name for name in _SAMPLING if defaults} | _ALWAYS
    defaults |= {ours: given[theirs] for theirs, ours in names.items() if theirs in given}
    try:
        Settings.of({}, defaults)
    except InputError as error:
        raise CompileError(f"in {_GENERATION}, {error}") from None
    return defaults

"""Exports a causal language model from Hugging Face to ONNX, with its KV cache in the signature.

python examples/export_decoder.py HuggingFaceTB/SmolLM2-135M-Instruct build/llm
"""

import logging
import re
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers as hf


class Decoder(torch.nn.Module):
    """Takes the cache as plain tensors, and returns only the last position's logits."""

    def __init__(self, model: hf.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = hf.DynamicCache(zip(past[0::2], past[1::2], strict=True))
        output = self.model(
            input_ids, attention_mask=attention_mask, past_key_values=cache, logits_to_keep=1
        )
        return [output.logits, *_tensors(cache)]


def _tensors(cache: hf.Cache) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def export(model: hf.PreTrainedModel, path: Path) -> None:
    """Writes the weights beside `path` first, so that the model is whole if `path` exists."""
    tokens = torch.zeros((1, 3), dtype=torch.int64)
    with torch.no_grad():
        past = _tensors(model(tokens, use_cache=True).past_key_values)
    names = [f"{n // 2}.{'value' if n % 2 else 'key'}" for n in range(len(past))]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            Decoder(model).eval(),
            (tokens[:, :2], torch.ones((1, 5), dtype=torch.int64), past),
            input_names=["input_ids", "attention_mask", *(f"past_key_values.{n}" for n in names)],
            output_names=["logits", *(f"present.{n}" for n in names)],
            dynamic_shapes=({1: "new"}, {1: "total"}, [{2: "past"}] * len(past)),
            verbose=False,
        )
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        program.save(Path(folder, path.name), external_data=True)
        for file in sorted(Path(folder).iterdir(), reverse=True):
            file.replace(path.with_name(file.name))


def pretrained(name: str) -> hf.PreTrainedModel:
    return hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def exported(name: str, folder: Path) -> Path:
    """The model's ONNX file under `folder`, which is written if it is not there yet."""
    path = folder / re.sub(r"[^\w.-]+", "--", name).strip(".") / "model.onnx"
    if not path.exists():
        print(f"Exporting {path}", file=sys.stderr)
        model = pretrained(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        export(model, path)
    return path


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: export_decoder.py MODEL FOLDER")
    print(exported(sys.argv[1], Path(sys.argv[2])))

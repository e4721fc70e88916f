"""Writes a decoder as ONNX, to try `state=` on. `tensmith.llm` needs no export.

python examples/export_decoder.py openai-community/gpt2 build/llm
"""

import sys
from pathlib import Path

import torch
import transformers as hf


class Decoder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, input_ids, attention_mask, past):
        cache = hf.DynamicCache(zip(past[0::2], past[1::2], strict=True))
        output = self.model(input_ids, attention_mask=attention_mask, cache=cache, logits_to_keep=1)
        return [output.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


name, folder = sys.argv[1:]
path = Path(folder, name.replace("/", "--"), "model.onnx")
path.parent.mkdir(parents=True, exist_ok=True)
decoder, ones = Decoder(name).eval().requires_grad_(False), torch.ones(1, 5, dtype=torch.int64)
_, *past = decoder(ones[:, :3], None, [])
torch.onnx.export(
    decoder,
    (ones[:, :2].clone(), ones, past),
    path,
    input_names=[
        "input_ids",
        "attention_mask",
        *(f"past_key_values.{n}" for n in range(len(past))),
    ],
    output_names=["logits", *(f"present.{n}" for n in range(len(past)))],
    dynamic_shapes=({1: "new"}, {1: "total"}, [{2: "past"}] * len(past)),
)

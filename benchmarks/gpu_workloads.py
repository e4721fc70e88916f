"""The main workloads with seeded random weights, for a machine that has no network."""

from pathlib import Path

import torch
import transformers as hf

from benchmarks.export_torch import FirstOutput, Inputs, calibrated, image, tokens, write

_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_CLASSES = {"num_labels": 1000}

_MODELS = {
    "minilm": lambda: (hf.BertModel(hf.BertConfig(**_MINILM)), tokens(128, padding=28)),
    "bert-base": lambda: (hf.BertModel(hf.BertConfig()), tokens(128, padding=28)),
    "vit-base": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**_CLASSES)), image()),
    "gpt2": lambda: (hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), tokens(64)),
    "resnet50": lambda: calibrated(hf.ResNetForImageClassification(hf.ResNetConfig(**_CLASSES))),
    "mobilenetv2": lambda: calibrated(
        hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(**_CLASSES))
    ),
}


def create(name: str) -> tuple[torch.nn.Module, Inputs]:
    torch.manual_seed(0)
    model, inputs = _MODELS[name]()
    return FirstOutput(model, list(inputs)).eval(), inputs


def export(name: str, folder: Path) -> None:
    """Keeps the weights too, since other thread counts would calibrate them differently."""
    module, inputs = create(name)
    write(module, inputs, folder)
    torch.save(module.state_dict(), folder / "weights.pt")


def restore(name: str, folder: Path) -> tuple[torch.nn.Module, Inputs]:
    module, inputs = create(name)
    module.load_state_dict(torch.load(folder / "weights.pt"))
    return module, inputs

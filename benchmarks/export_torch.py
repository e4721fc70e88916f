"""Exports models from Hugging Face's `transformers`, with PyTorch's outputs as the reference."""

from pathlib import Path

import numpy as np
import torch
import transformers as hf

from benchmarks.workloads import MODEL

Inputs = dict[str, torch.Tensor]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, arguments, strict=True)))[0]


def image() -> Inputs:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def tokens(length: int, padding: int = 0) -> Inputs:
    mask = (torch.arange(length) < length - padding).long()[None]
    return {"input_ids": torch.randint(1000, 20000, (1, length)), "attention_mask": mask}


def _classifier(name: str) -> tuple[torch.nn.Module, Inputs]:
    return hf.AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32), image()


def _encoder(name: str) -> tuple[torch.nn.Module, Inputs]:
    return hf.AutoModel.from_pretrained(name, dtype=torch.float32), tokens(128, padding=28)


def _decoder(name: str) -> tuple[torch.nn.Module, Inputs]:
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    return model, tokens(64)


def calibrated(model: torch.nn.Module) -> tuple[torch.nn.Module, Inputs]:
    """Fits the batch norms of a model with random weights, so that activations do not vanish."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model, image()


_MODELS = {
    "minilm": lambda: _encoder("sentence-transformers/all-MiniLM-L6-v2"),
    "bert-base": lambda: _encoder("google-bert/bert-base-uncased"),
    "vit-base": lambda: _classifier("google/vit-base-patch16-224"),
    "gpt2": lambda: _decoder("openai-community/gpt2"),
    "resnet50": lambda: _classifier("microsoft/resnet-50"),
    "mobilenetv2": lambda: calibrated(
        hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000))
    ),
}


def create(name: str) -> tuple[torch.nn.Module, Inputs]:
    torch.manual_seed(0)
    model, inputs = _MODELS[name]()
    return FirstOutput(model, list(inputs)).eval(), inputs


def write(module: torch.nn.Module, inputs: Inputs, folder: Path) -> None:
    with torch.no_grad():
        np.savez(folder / "expected.npz", output=module(*inputs.values()).numpy())
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in inputs.items()})
    to_onnx(module, inputs, folder)


def to_onnx(module: torch.nn.Module, inputs: Inputs, folder: Path) -> None:
    names, arguments = list(inputs), tuple(inputs.values())
    torch.onnx.export(
        module, arguments, folder / MODEL, input_names=names, output_names=["output"], verbose=False
    )

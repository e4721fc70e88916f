"""The workloads of a GPU, with seeded random weights, for a machine that has no network."""

from pathlib import Path
from typing import NamedTuple

import torch
import transformers as hf

from benchmarks.export_torch import FirstOutput, Inputs, calibrated, image, to_onnx, tokens
from benchmarks.workloads import MAIN

_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_CLASSES = {"num_labels": 1000}
_SAVED = "pytorch.pt"


class Workload(NamedTuple):
    model: str
    batch: int = 1
    length: int = 128
    """Of an encoder's sequences."""


WORKLOADS = {
    **{name: Workload(name) for name in MAIN},
    "bert-base-32x128": Workload("bert-base", batch=32),
    "bert-base-1x4096": Workload("bert-base", length=4096),
    "resnet50-32": Workload("resnet50", batch=32),
    "vit-base-32": Workload("vit-base", batch=32),
}


def _encoder(length: int, **sizes: int) -> tuple[torch.nn.Module, Inputs]:
    config = hf.BertConfig(max_position_embeddings=max(length, 512), **sizes)
    return hf.BertModel(config), tokens(length, padding=28)


_MODELS = {
    "minilm": lambda length: _encoder(length, **_MINILM),
    "bert-base": _encoder,
    "vit-base": lambda _: (hf.ViTForImageClassification(hf.ViTConfig(**_CLASSES)), image()),
    "gpt2": lambda _: (hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), tokens(64)),
    "resnet50": lambda _: calibrated(hf.ResNetForImageClassification(hf.ResNetConfig(**_CLASSES))),
    "mobilenetv2": lambda _: calibrated(
        hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(**_CLASSES))
    ),
}


def _batched(name: str, x: torch.Tensor, batch: int) -> torch.Tensor:
    """Each item has the first one's numbers in another order, and the same mask."""
    items = (x if "mask" in name else x.roll(n, -1) for n in range(batch))
    return torch.cat(list(items))


def _vary_vectors(model: torch.nn.Module) -> None:
    """Biases start as zeros and gains as ones, which an exporter would leave out."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.02 * torch.randn_like(parameter)


def create(name: str) -> tuple[torch.nn.Module, Inputs]:
    torch.manual_seed(0)
    workload = WORKLOADS[name]
    model, single = _MODELS[workload.model](workload.length)
    _vary_vectors(model)
    inputs = {key: _batched(key, x, workload.batch) for key, x in single.items()}
    return FirstOutput(model, list(inputs)).eval(), inputs


def export(name: str, folder: Path) -> None:
    """Keeps the module too, since other thread counts would calibrate it differently."""
    if (folder / _SAVED).exists():
        return
    module, inputs = create(name)
    folder.mkdir(parents=True, exist_ok=True)
    to_onnx(module, inputs, folder)
    torch.save((module, inputs), folder / _SAVED)


def restore(folder: Path) -> tuple[torch.nn.Module, Inputs]:
    return torch.load(folder / _SAVED, weights_only=False, mmap=True)

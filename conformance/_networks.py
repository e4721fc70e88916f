"""The networks that `pretrained` checks, each with inputs of several shapes."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch import nn

import tensmith
from benchmarks.export_torch import FirstOutput
from conformance.tolerances import scales
from tensmith.compiler.frontends.torch import cases, tracing


@dataclass
class Case:
    module: nn.Module
    samples: list[tuple[torch.Tensor, ...]]
    dims: list[tuple[int | str, ...]]

    def compile(self, onnx_folder: Path | None) -> tensmith.Model:
        module = Positional(self.module).eval()
        shapes = {f"inputs_{n}": dims for n, dims in enumerate(self.dims)}
        if onnx_folder is None:
            return tensmith.load(tensmith.compile(module, self.samples[0], shapes=shapes))
        program = cases.of_module(module, self.samples[0], shapes)[-1].trace.exported
        with tracing.at_any_length():
            torch.onnx.export(program, f=onnx_folder / "model.onnx", verbose=False)
        return tensmith.load(tensmith.compile(onnx_folder / "model.onnx"))

    def errors(self, model: tensmith.Model) -> tuple[float, float]:
        """The model's largest and PyTorch's own, against f64, as parts of an element's scale."""
        single, errors = Positional(self.module).eval(), []
        double = copy.deepcopy(single).double()
        for sample in self.samples:
            with torch.no_grad():
                exact = double(*(x.double() if x.is_floating_point() else x for x in sample))
                outputs, expected = (model(*sample), single(*sample).numpy()), exact.numpy()
            assert outputs[0].shape == expected.shape
            errors.append([(np.abs(x - expected) / scales(expected)).max() for x in outputs])
        ours, theirs = np.max(errors, axis=0)
        return float(ours), float(theirs)


class Positional(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.module(*inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs


class UNet(nn.Module):
    def __init__(self, channels: int = 3, width: int = 16, depth: int = 3) -> None:
        super().__init__()
        self.down = self.block(channels, width)
        self.inner = UNet(width, 2 * width, depth - 1) if depth else None
        self.up = nn.ConvTranspose2d(2 * width, width, 2, 2) if depth % 2 else self.smooth(width)
        self.merge = self.block(2 * width, width)

    @staticmethod
    def block(channels: int, width: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(channels, width, 3, 1, 1), nn.GroupNorm(4, width), nn.SiLU())

    @staticmethod
    def smooth(width: int) -> nn.Module:
        upsample = nn.Upsample(scale_factor=2, mode="bilinear")
        return nn.Sequential(upsample, nn.Conv2d(2 * width, width, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        if self.inner is None:
            return x
        return self.merge(torch.cat([x, self.up(self.inner(torch.max_pool2d(x, 2)))], 1))


def _noise(*shapes: tuple[int, ...]) -> list[tuple[torch.Tensor, ...]]:
    return [(torch.randn(shape),) for shape in shapes]


def _text(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens and their mask. Later rows have more padding."""
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return torch.randint(1000, 20000, (batch, length)), mask.long()


def _hub(kind: type, name: str, *inputs: str, **options: object) -> nn.Module:
    return FirstOutput(kind.from_pretrained(name, dtype=torch.float32, **options), list(inputs))


def _resnet() -> Case:
    model = _hub(hf.AutoModelForImageClassification, "microsoft/resnet-50", "pixel_values")
    return Case(model, _noise((1, 3, 224, 224), (2, 3, 224, 224)), [("batch", 3, 224, 224)])


def _distilbert() -> Case:
    model = _hub(hf.AutoModel, "distilbert/distilbert-base-uncased", "input_ids", "attention_mask")
    return Case(model, [_text(2, 16), _text(1, 9), _text(3, 33)], [("batch", "seq")] * 2)


def _t5() -> Case:
    inputs = "input_ids", "attention_mask", "decoder_input_ids"
    # PyTorch's ONNX exporter fails on T5's fused attention.
    options = {"use_cache": False, "attn_implementation": "eager"}
    model = _hub(hf.AutoModelForSeq2SeqLM, "google-t5/t5-small", *inputs, **options)
    samples = [(*_text(b, n), _text(b, m)[0]) for b, n, m in [(2, 16, 5), (1, 9, 1), (3, 33, 7)]]
    return Case(model, samples, [("batch", "seq"), ("batch", "seq"), ("batch", "decoded")])


def _whisper() -> Case:
    inputs = "input_features", "decoder_input_ids"
    model = _hub(hf.AutoModelForSpeechSeq2Seq, "openai/whisper-tiny", *inputs, use_cache=False)
    samples = [(torch.randn(1, 80, 3000), _text(1, length)[0]) for length in (4, 9)]
    return Case(model, samples, [(1, 80, 3000), (1, "decoded")])


def _wav2vec2() -> Case:
    model = _hub(hf.AutoModelForCTC, "facebook/wav2vec2-base-960h", "input_values")
    return Case(model, _noise((1, 16000), (2, 9001)), [("batch", "samples")])


def _unet() -> Case:
    return Case(UNet(), _noise((1, 3, 64, 64), (2, 3, 64, 64)), [("batch", 3, 64, 64)])


def _sequences(module: nn.Module) -> Case:
    return Case(module, _noise((2, 12, 64), (1, 7, 64), (3, 30, 64)), [("batch", "seq", 64)])


def _seeded(make: Callable[[], Case]) -> Callable[[], Case]:
    def seeded() -> Case:
        torch.manual_seed(0)
        return make()

    return seeded


_CASES: dict[str, Callable[[], Case]] = {
    "resnet-50": _resnet,
    "distilbert": _distilbert,
    "t5-small": _t5,
    "whisper-tiny": _whisper,
    "wav2vec2": _wav2vec2,
    "u-net": _unet,
    "lstm": lambda: _sequences(nn.LSTM(64, 96, 2, batch_first=True, bidirectional=True)),
    "encoder-layer": lambda: _sequences(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)),
}
CASES = {name: _seeded(make) for name, make in _CASES.items()}

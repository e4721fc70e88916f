"""Makes a site that classifies a picture which the visitor chooses, in the visitor's browser.

python examples/classify/build.py site
"""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import tensmith

MODEL = "microsoft/resnet-50"
SIDE = 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Classifier(torch.nn.Module):
    """Takes a canvas's RGBA bytes, and gives probabilities, so that the page does no arithmetic."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        image = (pixels[..., :3] / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
        logits = self.network(image.permute(2, 0, 1)[None])[0]
        return {"probabilities": logits.flatten().softmax(0)}


def build(network: torch.nn.Module, labels: Sequence[str], site: Path) -> None:
    tensmith.export(
        Classifier(network).eval(),
        site / "classifier",
        to="web",
        name="classifier",
        example_inputs=(torch.zeros(SIDE, SIDE, 4, dtype=torch.uint8),),
        weights="int8",  # a quarter of the download
    )
    (site / "labels.json").write_text(json.dumps(labels))
    for name in "index.html", "classify.js":
        shutil.copyfile(Path(__file__).with_name(name), site / name)


if __name__ == "__main__":
    from transformers import AutoModelForImageClassification

    if len(sys.argv) != 2:
        sys.exit(__doc__)
    network = AutoModelForImageClassification.from_pretrained(MODEL)
    names = [name for _, name in sorted(network.config.id2label.items())]
    build(network, names, Path(sys.argv[1]))

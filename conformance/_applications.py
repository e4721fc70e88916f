"""Small programs on packages that were written for ONNX Runtime. Nothing here knows Tensmith.

    python _applications.py NAME ANSWERS.npz SECONDS [DOWNLOADED_FILE ...]

Each function opens its package, and gives a piece of work. That is done once for its answers, and
then repeated for about SECONDS to time it.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Work = Callable[[], dict[str, object]]

SENTENCES = [
    "A compiler does once what an interpreter does on every call.",
    "Rain is expected over the northern hills by Thursday evening.",
    "Please bring twelve eggs.",
    "The committee met, argued for most of the afternoon, and then agreed to meet again.",
]


def silero_vad() -> Work:
    import torch
    from silero_vad import load_silero_vad

    def babble(rate: int) -> torch.Tensor:
        """Two seconds of something like vowels, with pauses."""
        t = np.arange(2 * rate) / rate
        pitch, formant = 130 + 25 * np.sin(5 * t), 550 + 250 * np.sin(13 * t)
        phase, harmonics = 2 * np.pi * np.cumsum(pitch) / rate, np.arange(1, 25)[:, None]
        gains = sum(1 / (1 + ((harmonics * pitch - k * formant) / 90) ** 2) for k in (1, 2.6, 4.4))
        voice = (gains * np.sin(harmonics * phase)).sum(0) * np.maximum(np.sin(7 * t), 0)
        return torch.tensor(voice / 10, dtype=torch.float32)

    model, clips = load_silero_vad(onnx=True), {rate: babble(rate) for rate in (16000, 8000)}
    return lambda: {str(rate): model.audio_forward(x, rate).numpy() for rate, x in clips.items()}


def rapidocr() -> Work:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (1100, 740), "white")
    for line, text in enumerate(SENTENCES):
        font = ImageFont.load_default(32 - 2 * line)
        ImageDraw.Draw(page).text((20, 60 + 150 * line), text, "black", font)
    reader, pixels = RapidOCR(), np.asarray(page)

    def read() -> dict[str, object]:
        boxes, texts, scores = zip(*reader(pixels)[0], strict=True)
        return {"boxes": boxes, "texts": texts, "scores": scores}

    return read


def magika() -> Work:
    from magika import Magika

    detector = Magika()
    files = [Path(__file__).read_bytes(), " ".join(SENTENCES).encode(), b"a,b,c\n1,2,3\n" * 40]

    def detect() -> dict[str, object]:
        found = [detector.identify_bytes(contents) for contents in files]
        return {"labels": [str(x.output.label) for x in found], "scores": [x.score for x in found]}

    return detect


def piper(model: str, settings: str) -> Work:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(model, settings)
    plain = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # Each engine has its own noise.

    def speak() -> dict[str, object]:
        chunks = voice.synthesize(" ".join(SENTENCES[1:3]), plain)
        return {f"sentence {n}": chunk.audio_float_array for n, chunk in enumerate(chunks)}

    return speak


def fastembed(configuration: str, *other_files: str) -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, ModelSource("minilm"), 384)
    encoder = TextEmbedding("minilm", specific_model_path=str(Path(configuration).parent))
    return lambda: {"vectors": [*encoder.embed(SENTENCES * 2), *encoder.query_embed("weather")]}


def _seconds_of(work: Work, seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times or [0.0])


if __name__ == "__main__":
    _, name, output, seconds, *downloads = sys.argv
    work = globals()[name](*downloads)
    answers, engine = work(), sys.modules["onnxruntime"].__name__
    np.savez(output, engine=engine, seconds=_seconds_of(work, float(seconds)), **answers)

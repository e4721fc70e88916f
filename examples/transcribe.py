"""Speech to text with Whisper. The recording is a WAV file of 16 bits, at 16 kHz.

python examples/transcribe.py speech.wav [MODEL]
"""

import sys
import wave

import numpy as np
from transformers import AutoFeatureExtractor

import tensmith

name = sys.argv[2] if len(sys.argv) > 2 else "openai/whisper-tiny"
extract = AutoFeatureExtractor.from_pretrained(name)
with wave.open(sys.argv[1]) as file:
    if (file.getsampwidth(), file.getframerate()) != (2, extract.sampling_rate):
        sys.exit(f"expected 16 bits at {extract.sampling_rate} Hz")
    samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    audio = samples.reshape(-1, file.getnchannels()).mean(1) / 2**15

model = tensmith.llm.load(name)
for start in range(0, len(audio), extract.n_samples):  # It hears 30 seconds at a time.
    part = extract(audio[start : start + extract.n_samples], sampling_rate=extract.sampling_rate)
    print("".join(model.generate(part.input_features[0])).strip())

"""Streams a language model's answer.

python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
"""

import argparse

import tensmith

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("prompt")
parser.add_argument("--tokens", type=int, default=128)
parser.add_argument("--weights")
parser.add_argument("--device", default="cpu")
given = parser.parse_args()

model = tensmith.llm.load(given.model, weights=given.weights, device=given.device)
prompt = [{"role": "user", "content": given.prompt}] if model.has_template else given.prompt
for text in model.generate(prompt, max_tokens=given.tokens):
    print(text, end="", flush=True)
print()

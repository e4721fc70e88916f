"""Trains demo_fallback.onnx, the model that the demo uses when it is offline.

It distils all-MiniLM-L6-v2 (by the Sentence Transformers project, Apache-2.0) into a table of word
vectors: the teacher embeds each common word alone, and a principal component analysis keeps the
directions that tell the words apart best.
"""

import numpy as np
import onnx
from demo import FALLBACK, embed, fetch_encoder, tokenize

import tensmith

WORDS, WIDTH = 3800, 40
GRAPH = f"""
<ir_version: 9, opset_import: ["" : 18]>
main (int64[batch, length] input_ids) => (float[batch, length, {WIDTH}] vectors) {{
    rows = Gather(table, input_ids)
    vectors = Cast<to = 1>(rows)
}}
"""


def main() -> None:
    source, tokenizer = fetch_encoder()
    # The teacher's vocabulary lists words from the most common down.
    vocabulary = map(tokenizer.id_to_token, range(tokenizer.get_vocab_size()))
    words = [w for w in vocabulary if w.isascii() and w.isalpha() and len(w) > 1][:WORDS]
    with tensmith.load(tensmith.compile(source)) as teacher:
        batches = (words[n : n + 200] for n in range(0, WORDS, 200))
        vectors = np.concatenate([embed(teacher, tokenize(tokenizer, batch)) for batch in batches])

    components = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False).U[:, :WIDTH]
    rank = np.arange(1, WORDS + 1)[:, None]
    table = components * rank / (rank + 200)  # Common words say little.
    table = np.round(table * 127 / np.abs(table).max()).astype(np.int8)

    model = onnx.parser.parse_model(GRAPH)
    unknown = np.zeros((1, WIDTH), np.int8)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.vstack([unknown, table]), "table")
    )
    model.metadata_props.add(key="vocabulary", value=" ".join(["[UNK]", *words]))
    onnx.save(model, FALLBACK)
    print(f"Wrote {FALLBACK.name}: {FALLBACK.stat().st_size} bytes")


if __name__ == "__main__":
    main()

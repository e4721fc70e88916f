import importlib

import torch
import transformers as hf
from click.testing import CliRunner
from tokenizers import Tokenizer, models, pre_tokenizers


def test_it_streams_what_transformers_generates(tmp_path, monkeypatch, pytestconfig):
    words = {f"w{n}": n for n in range(64)}
    backend = Tokenizer(models.WordLevel(words, "w0"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "max_position_embeddings": 20}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=64, eos_token_id=None, initializer_range=0.3, **sizes, **counts
    )
    model = hf.LlamaForCausalLM(config).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "examples")
    main = importlib.import_module("generate").main

    result = CliRunner().invoke(main, ["tiny", "w5 w9 w7"], catch_exceptions=False)

    # It stops where the model's positions end.
    expected = model.generate(torch.tensor([[5, 9, 7]]), max_new_tokens=18, do_sample=False)
    assert result.stdout.split() == tokenizer.decode(expected[0, 3:]).split()
    assert "the model holds 20" in CliRunner().invoke(main, ["tiny", "w1 " * 21]).output

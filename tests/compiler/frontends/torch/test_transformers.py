"""Architectures from Hugging Face, tiny and with random weights, at sizes other than the traced."""

import pytest
import torch
import transformers as hf
from support.torch_models import assert_matches, noise

import tensmith
from tensmith.compiler.dialects import scf
from tensmith.compiler.frontends import import_source
from tensmith.compiler.pipeline import compile_module

SMALL = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 50}


def text(batch, length):
    tokens = (noise(batch, length).abs() * 10).long()
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return {"input_ids": tokens, "attention_mask": mask.long()}


def images(batch, side):
    return {"pixel_values": noise(batch, 3, 16, 16)}


def mixtral():
    config = hf.MixtralConfig(**SMALL, intermediate_size=32, num_key_value_heads=1, use_cache=False)
    return hf.MixtralForCausalLM(config), text, ("batch", "seq")


def t5():
    config = hf.T5Config(**SMALL, d_kv=8, d_ff=32, use_cache=False)
    return hf.T5EncoderModel(config), text, ("batch", "seq")


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    return hf.ResNetForImageClassification(config), images, ("batch", 3, 16, 16)


@pytest.mark.parametrize("make", [mixtral, t5, resnet])
def test_architecture_matches_eager_mode(make):
    torch.manual_seed(0)
    module, inputs, dims = make()
    example = inputs(2, 5)
    program = tensmith.compile(module.eval(), example, shapes=dict.fromkeys(example, dims))
    with tensmith.load(program, threads=1) as model:
        for batch, length in (1, 1), (3, 9):
            assert_matches(model, module, **inputs(batch, length))


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = hf.LlamaModel(hf.LlamaConfig(**SMALL, intermediate_size=32))

    def forward(self, input_ids, attention_mask, keys, values):
        (cache := hf.DynamicCache()).update(keys, values, 0)
        y = self.model(input_ids, attention_mask, past_key_values=cache).last_hidden_state
        return y, cache.layers[0].keys, cache.layers[0].values


def test_a_decoder_whose_cache_starts_empty_has_one_body():
    def inputs(past, new):
        return text(1, new)["input_ids"], torch.ones(1, past + new), *noise(2, 1, 2, past, 8)

    torch.manual_seed(0)
    module, cache = Step().eval(), (1, 2, "past", 8)
    shapes = {"input_ids": (1, "new"), "attention_mask": (1, "all"), "keys": cache, "values": cache}
    imported = import_source(module, inputs(0, 3), shapes)
    assert not imported.find(scf.IfOp)
    model = tensmith.load(compile_module(imported), threads=1)
    for past, new in (0, 1), (0, 4), (4, 1), (1, 2):
        assert_matches(model, module, *inputs(past, new))

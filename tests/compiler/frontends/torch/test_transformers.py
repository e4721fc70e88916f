"""Architectures from Hugging Face, tiny and with random weights, at sizes other than the traced."""

import pytest
import torch
import transformers as hf
from support.torch_models import assert_matches, noise

import tensmith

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

import re

import pytest
from support.compiled import compile_verified
from support.gpu import load
from support.models import assert_matches, build, normal, run_until, weights
from support.ptx import assembled

import tensmith
from conformance.ptx import variants
from tensmith.compiler import interpreter
from tensmith.compiler.frontends import builder as tb


def layer(x, inner):
    normed = x / tb.sqrt(tb.mean(x * x, -1, keepdims=True) + 1e-5)
    return x + tb.tanh(normed @ weights(x.shape[-1], inner) / 64) @ weights(inner, x.shape[-1])


@pytest.mark.parametrize("format", [None, "f16", "int4"])
def test_clusters_fetch_their_weights_without_waiting_for_their_inputs(format):
    module = build(lambda x: x @ weights(2048, 64), normal(1, 2048))
    [kernel] = assembled(compile_verified(module, "cuda", weights=format))["cuda:sm_90a"]
    assert kernel.cluster > (1, 1, 1)
    producer, _ = kernel.code.split("griddepcontrol.wait")
    assert "cp.async.bulk" in producer
    assert "mbarrier.try_wait" not in producer


def test_a_long_share_is_fetched_gently_while_the_inputs_are_not_there():
    module = build(lambda x: x @ weights(512, 64 * 400), normal(1, 512))
    [kernel] = assembled(compile_verified(module, "cuda", weights="f16"))["cuda:sm_90a"]
    producer, consumers = kernel.code.split("griddepcontrol.wait")
    assert "mbarrier.test_wait" in producer
    assert consumers.index("mbarrier.arrive") < consumers.index("ld.global")


def test_no_barrier_of_the_sums_waits_for_the_warp_that_fetches():
    module = build(lambda x: layer(x, 2048), normal(2, 512))
    for kernel in assembled(compile_verified(module, "cuda", weights="f16"))["cuda:sm_90a"]:
        first, *later = re.findall(r"bar\.sync (.*);", kernel.code)
        assert (first, set(later)) == ("0", {f"1, {kernel.threads - 32}"})


def test_weights_of_few_bits_are_shared_out_as_widely_as_others():
    module = build(lambda x: x @ weights(2048, 5632), normal(1, 2048))
    programs = (compile_verified(module, "cuda", weights=format) for format in ("f16", "int4"))
    [wide], [narrow] = (variants(program)["cuda:sm_90a"] for program in programs)
    assert narrow.grid == wide.grid


@pytest.mark.parametrize("format", [None, "f16", "bf16", "int8", "int4"])
@pytest.mark.parametrize("sizes", [(1, 2048, 5632), (4, 1000, 328), (2, 136, 17000), (3, 130, 33)])
def test_wide_layers_on_a_card(sizes, format, cuda_card, each_gpu):
    module = build(lambda x: layer(x, sizes[-1]), x := normal(*sizes[:2]))
    compressed = run_until(module, "compress-weights", targets=each_gpu, weights=format)
    with load(module, weights=format) as model:
        assert_matches(model(x), interpreter.run(compressed, "main", [x]), 1e-4)


def test_a_long_chain_of_norms_gives_the_same_bits_every_time(cuda_card):
    """Kernels run several ahead here, and a cluster's workgroups are far out of step."""

    def model(x):
        for _ in range(6):
            x = layer(x, 2048)
        return x

    module = build(model, x := normal(1, 2048))
    with tensmith.load(compile_verified(module, "cuda", weights="f16"), "cuda") as loaded:
        assert len({loaded(x).tobytes() for _ in range(500)}) == 1

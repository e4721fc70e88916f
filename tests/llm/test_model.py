import asyncio
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.devices import require_device

import tensmith
from tensmith.llm.rows import Rows

ENDLESS = {"logit_bias": {1: -100, 3: -100}}
PROMPTS = [[*range(10 + n, 10 + n + length)] for n, length in enumerate((1, 2, 5, 40, 140) * 2)]


def ended(answer):
    answer.text = "".join(answer)
    return answer


def test_conversations_at_once_equal_transformers(tiny, model):
    from conformance._language_models import greedy

    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        answers = pool.map(lambda prompt: ended(model.generate(prompt, max_tokens=12)), PROMPTS)
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        assert answer.tokens == greedy(tiny.reference, prompt, 12)
        assert answer.prompt_tokens == len(prompt)


@pytest.mark.parametrize("device", ["cuda", "vulkan"])
def test_a_card_equals_transformers_alone_and_in_company(cuda_card, tiny, device):
    from conformance._language_models import greedy

    require_device(device)
    expected = [greedy(tiny.reference, prompt, 12) for prompt in PROMPTS]
    with tensmith.llm.load(tiny.folder, device=device) as model:
        assert [ended(model.generate(x, max_tokens=12)).tokens for x in PROMPTS] == expected
        answers = [model.generate(prompt, max_tokens=12) for prompt in PROMPTS]
        assert [ended(answer).tokens for answer in answers] == expected


def test_a_chat_equals_transformers_and_reuses_its_cache(tiny, model):
    import transformers as hf

    from conformance._language_models import greedy

    tokenizer, chat, known = hf.AutoTokenizer.from_pretrained(tiny.folder), [], 0
    for words in "héllo there", "and then?", "why":
        chat.append({"role": "user", "content": words})
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
        answer = ended(model.generate(chat, max_tokens=8))
        assert answer.tokens == greedy(tiny.reference, prompt, 8)
        assert answer.text == tokenizer.decode(answer.tokens, skip_special_tokens=True)
        assert known <= answer.cached_tokens < len(prompt)
        chat.append({"role": "assistant", "content": answer.text})
        known = len(prompt)
        ended(model.generate("another user's text", max_tokens=2))


def test_a_row_waits_for_its_next_turn_even_if_that_drops_the_answer(model):
    opening, first, second = [*range(10, 30)], [40, 41], [50, 51]
    for question in first, second:
        answer = ended(model.generate([*opening, *question], max_tokens=40, **ENDLESS))
        assert answer.cached_tokens == 0
    for question in first, second:
        assert ended(model.generate([*opening, *question, 2, 2], max_tokens=1)).cached_tokens == 22


def test_answers_share_steps_and_go_on_while_a_long_prompt_is_read(model, steps):
    steps.may_go.clear()
    prompts = [[9] * 300, *([n] for n in range(10, 19))]
    answers = [model.generate(prompt, max_tokens=20, **ENDLESS) for prompt in prompts]
    steps.may_go.set()
    assert [len(ended(answer).tokens) for answer in answers] == [20] * 10
    assert max(map(len, steps.seen)) == model.rows == 8
    assert len(steps.seen) < 60
    chunks = {n: len(step[0]) for n, step in enumerate(steps.seen) if len(step[0]) > 1}
    assert [*chunks.values()] == [128, 128, 44]
    assert max(chunks) - min(chunks) > 8


def test_a_state_that_cannot_be_rewound_is_only_extended(tiny):
    with tensmith.load(tiny.file) as compiled:
        rows = Rows(compiled, rewinds=False)
        for prompt, kept in ([4, 5, 6, 7], 3), ([4, 5, 6], 0), ([4, 5, 8, 9], 0):
            row = rows.free[0]
            rows.clear(row)
            rows.read([row], [[4, 5, 6]])
            rows.prepare(row, prompt, None)
            assert len(row.tokens) == compiled.lengths[row.number] == kept


def test_with_rounding_a_seeded_prompt_is_always_read_in_the_same_pieces(model, monkeypatch):
    def cached(prompt, **arguments):
        return ended(model.generate(prompt, max_tokens=1, **arguments)).cached_tokens

    text = [10 + n % 50 for n in range(300)]
    assert [cached(text[:200]), cached(text, seed=1)] == [0, 200]
    monkeypatch.setattr(model, "_description", replace(model._description, rounds=True))
    assert [cached(text), cached(text, seed=1), cached(text, seed=1)] == [299, 128, 256]
    assert cached(text[:256], seed=1) == 128


def test_a_seed_gives_the_same_text_alone_and_in_company(model):
    def start(seed):
        return model.generate("once", max_tokens=20, temperature=1.5, top_p=0.95, seed=seed)

    alone = ["".join(start(seed)) for seed in range(6)]
    assert ["".join(answer) for answer in [*map(start, range(6))]] == alone
    assert len(set(alone)) == 6


def test_why_an_answer_ends(model):
    letters = {model.tokenizer.token_to_id(letter): 100 for letter in "abcdefgh"}
    options = {"logit_bias": letters, "temperature": 3, "seed": 0, "max_tokens": 30}
    whole = ended(model.generate("x", **options))
    assert (len(whole.text), whole.finish_reason) == (30, "length")
    stop = whole.text[10:14]
    cut = ended(model.generate("x", stop=["zz", stop], **options))
    assert (cut.text, cut.finish_reason) == (whole.text[: whole.text.index(stop)], "stop")
    assert "".join(model.generate("x", stop=whole.text[-3:] + "z", **options)) == whole.text
    for token in 1, 3:
        answer = ended(model.generate("x", logit_bias={token: 100}))
        assert (answer.text, answer.tokens, answer.finish_reason) == ("", [token], "stop")


def test_the_positions_of_the_model_limit_its_capacity(model):
    assert model.capacity == 400
    answer = ended(model.generate([7] * 397, max_tokens=50, **ENDLESS))
    assert (len(answer.tokens), answer.finish_reason) == (3, "length")
    with pytest.raises(tensmith.llm.PromptTooLong, match="has 401 tokens, but the model holds 400"):
        model.generate([7] * 401)
    with pytest.raises(tensmith.llm.PromptTooLong, match="far too long"):
        model.generate("x" * 10**8)


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (None, {}, "the prompt must be"),
        ([], {}, "the prompt must be"),
        (b"hi", {}, "the prompt must be"),
        (np.zeros((2, 2)), {}, "tokens are from"),
        ([5, 320], {}, "from 0 to 319"),
        ("\ud800", {}, "not valid Unicode"),
        ([{"content": "hi"}], {}, "message 0 must be a dict with a role"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "must be text"),
        ("x", {"max_tokens": 0}, "max_tokens must be an integer of at least 1"),
        ("x", {"temperature": float("nan")}, "temperature must be"),
        ("x", {"top_k": 1.5}, "top_k must be an integer"),
        ("x", {"top_p": 2}, "top_p must be a number from 0 to 1"),
        ("x", {"seed": "a"}, "seed must be"),
        ("x", {"stop": [""]}, "each text in stop"),
        ("x", {"logit_bias": {-1: 1}}, "no token's id"),
    ],
)
def test_mistakes_are_refused_at_the_call(model, prompt, options, cause):
    with pytest.raises(tensmith.InputError, match=cause):
        model.generate(prompt, **options)


def test_dropped_closed_and_unread_answers_hold_no_row(model, steps):
    steps.may_go.clear()
    for _ in range(20):
        model.generate("dropped", **ENDLESS)
    closed = model.generate("closed", **ENDLESS)
    closed.close()
    unread = [model.generate("unread", max_tokens=3, **ENDLESS) for _ in range(model.rows)]
    steps.may_go.set()
    assert len(ended(model.generate("last", max_tokens=3, **ENDLESS)).tokens) == 3
    assert sum(map(len, steps.seen)) <= 4 * (model.rows + 1)
    assert ended(closed).finish_reason == "cancelled"
    assert {ended(answer).finish_reason for answer in unread} == {"length"}


def test_a_failure_hurts_only_its_cause(model, steps):
    prompts = [5], [6], [7]
    expected = [ended(model.generate(prompt, max_tokens=6)).tokens for prompt in prompts]
    steps.bad_token = next(t for t in expected[1][2:5] if t not in expected[0] + expected[2])
    steps.may_go.clear()
    first, failing, last = (model.generate(prompt, max_tokens=6) for prompt in prompts)
    steps.may_go.set()
    with pytest.raises(tensmith.RunError, match="a bad token"):
        ended(failing)
    assert [ended(first).tokens, ended(last).tokens] == expected[::2]


def test_a_failure_ends_when_prompts_are_read_one_token_at_a_time(model, steps):
    model._scheduler._rows.chunk, steps.bad_token = 1, 9
    steps.may_go.clear()
    failing, other = (model.generate([5, 6, 7, last, 8], max_tokens=1) for last in (9, 10))
    steps.may_go.set()
    with pytest.raises(tensmith.RunError, match="a bad token"):
        ended(failing)
    assert len(ended(other).tokens) == 1


def test_async_for(model):
    async def read():
        return "".join([piece async for piece in model.generate("x", max_tokens=9)])

    assert asyncio.run(read()) == "".join(model.generate("x", max_tokens=9))


def test_closing_ends_what_is_under_way(model, steps):
    steps.may_go.clear()
    answer = model.generate("x", **ENDLESS)
    threading.Timer(0.1, steps.may_go.set).start()
    model.close()
    for use in lambda: ended(answer), lambda: model.generate("x"):
        with pytest.raises(tensmith.RunError, match="closed"):
            use()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_write_its_parents_answers(model, steps, monkeypatch):
    expected = ended(model.generate([5, 6], max_tokens=3, **ENDLESS)).tokens
    is_in_step, go, read = threading.Event(), threading.Event(), Rows.read
    with monkeypatch.context() as patch:
        patch.setattr(Rows, "read", lambda *given: (read(*given), is_in_step.set(), go.wait(60))[0])
        under_way = [model.generate([5], max_tokens=9, **ENDLESS) for _ in range(model.rows + 1)]
        assert is_in_step.wait(60)
    steps.seen.clear()
    if not (child := os.fork()):
        try:
            tokens = ended(model.generate([5, 6], max_tokens=3, **ENDLESS)).tokens
            os._exit((tokens, len(steps.seen)) != (expected, 3))
        finally:
            os._exit(2)
    go.set()
    assert os.waitpid(child, 0)[1] == 0
    assert ended(under_way[0]).finish_reason == "length"


def test_an_answer_keeps_its_model(tiny):
    answer = tensmith.llm.load(tiny.file).generate("x", max_tokens=30, **ENDLESS)
    gc.collect(0)
    assert len(ended(answer).tokens) == 30

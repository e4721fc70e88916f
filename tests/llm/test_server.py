import http.client
import json
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import islice

import openai
import pytest

import tensmith
from tensmith.llm import Generation
from tensmith.llm.answers import Answer
from tensmith.llm.server import Access, listen, server_for

# The client warns of the completions endpoint.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HELLO = [{"role": "user", "content": "hello"}]
ENDLESS = {"logit_bias": {"1": -100, "3": -100}}
JSON = {"Content-Type": "application/json"}


@contextmanager
def serving(model, key=None, queue=64):
    server = server_for(model, "a/tiny", Access("127.0.0.1", key, 10_000), queue)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(tiny):
    with tensmith.llm.load(tiny.file, threads=1) as model, serving(model) as port:
        yield port


def client_for(port, key="none"):
    local = openai.DefaultHttpxClient(trust_env=False, verify=False)  # No TLS is set up.
    url = f"http://127.0.0.1:{port}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=local)


@pytest.fixture
def client(port):
    with client_for(port) as client:
        yield client


def send(port, body, headers=JSON, path="/v1/chat/completions"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", path, json.dumps(body) if type(body) is dict else body, headers)
    return closing(connection)


def refusal(port, *arguments, **options):
    with send(port, *arguments, **options) as connection:
        response = connection.getresponse()
        error = json.load(response)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status, error["message"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_chat_whole_and_streamed(client, model):
    [card] = client.models.list()
    assert card == client.models.retrieve("a/tiny")
    options = {"messages": HELLO, "model": card.id, "temperature": 0.8, "seed": 3, "max_tokens": 9}
    answer = model.generate(HELLO, temperature=0.8, seed=3, max_tokens=9)
    expected = "".join(answer), answer.finish_reason, answer.prompt_tokens + len(answer.tokens)

    whole = client.chat.completions.create(**options)
    [choice] = whole.choices
    assert (choice.message.content, choice.finish_reason, whole.usage.total_tokens) == expected

    stream = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**options, **stream)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (text, chunks[-1].choices[0].finish_reason, last.usage.total_tokens) == expected
    assert chunks[0].choices[0].delta.role == "assistant"
    assert last.usage.prompt_tokens_details.cached_tokens == answer.prompt_tokens - 1


def test_completions_of_several_prompts(client, model):
    options = {"model": "a/tiny", "prompt": ["a", [5, 6]], "n": 2, "seed": 7, **ENDLESS}
    same = {"max_tokens": 16, "temperature": 1, "logit_bias": {1: -100, 3: -100}}
    expected = ["".join(model.generate(p, seed=n, **same)) for p in ("a", [5, 6]) for n in (7, 8)]
    whole = client.completions.create(**options)
    assert [choice.text for choice in whole.choices] == expected
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (4, 64)
    streamed = [""] * 4
    for chunk in client.completions.create(**options, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == expected
    assert len(client.completions.create(**options | {"seed": 2**64 - 1}).choices) == 4


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"model": "other"}, 404, "has the model 'a/tiny'"),
        ({"messages": []}, 400, "at least one message"),
        ({"messages": "hi"}, 400, "messages must be"),
        ({"messages": [{"role": ["user"]}]}, 400, "needs a role"),
        ({"messages": [{"role": "user", "content": 5}]}, 400, "must be text"),
        ({"messages": [{"role": "user", "content": "x" * 500}]}, 400, "the model holds 400"),
        ({"max_tokens": -1, "stream": True}, 400, "max_tokens must be"),
        ({"temperature": 3}, 400, "from 0 to 2"),
        ({"seed": "x", "n": 2}, 400, "seed must be"),
        ({"stream": "yes"}, 400, "stream must be"),
        ({"n": 10**12}, 400, "at most"),
        ({"logit_bias": {"x": 1}}, 400, "no token's id"),
        ({"logprobs": True}, 400, "'logprobs' is not supported"),
        ({"tools": [{"type": "function"}]}, 400, "'tools' is not supported"),
        ({"response_format": {"type": "json_object"}}, 400, "not supported"),
        ({"\ud800": 1}, 400, "not supported"),
        ({"user": "x" * 10_000}, 413, "limit of 10,000 bytes"),
    ],
)
def test_bad_parameters(port, changes, status, cause):
    actual, message = refusal(port, {"messages": HELLO, "tools": [], "user": "me"} | changes)
    assert (actual, cause in message) == (status, True), message


def test_bad_requests(port):
    for body in b"{", b"[]", b"\xff", b"[" * 5000:
        assert refusal(port, body)[0] == 400
    nested = json.loads("[" * 600 + "]" * 600)
    assert refusal(port, {"messages": [HELLO[0] | {"name": nested}]})[0] == 400
    assert refusal(port, iter([b" " * 6000] * 2))[0] == 413  # in chunks, with no length
    assert refusal(port, {}, path="/v1/embeddings")[0] == 404
    assert refusal(port, {}, path="/v1/models")[0] == 405


def test_web_pages_cannot_use_a_server_with_no_key(port):
    body = {"messages": HELLO}
    assert refusal(port, body, {"Content-Type": "text/plain"})[0] == 415
    assert refusal(port, body, JSON | {"Host": f"site.example:{port}"})[0] == 403
    assert refusal(port, body, JSON | {"Origin": "https://site.example"})[0] == 403


def test_clients_that_leave_free_their_rows_and_places(model, steps, monkeypatch):
    answers, enter = [], Generation.__enter__
    monkeypatch.setattr(Generation, "__enter__", lambda self: answers.append(self) or enter(self))
    steps.may_go.clear()
    with serving(model, queue=4) as port:
        with ExitStack() as connections:
            for n in range(model.rows + 4):
                body = {"messages": HELLO, "stream": n % 2 == 0, **ENDLESS}
                connections.enter_context(send(port, body))
            wait_until(lambda: len(answers) == model.rows + 4)
            assert refusal(port, {"messages": HELLO}) == (429, "the queue is full; try again")
        wait_until(lambda: not any(answer._answer.is_wanted for answer in answers))
        steps.may_go.set()
        wait_until(lambda: {answer.finish_reason for answer in answers} == {"cancelled"})
        body = {"messages": HELLO, "max_tokens": 1, "n": model.rows + 4}
        with send(port, body) as connection:
            assert connection.getresponse().status == 200


def test_a_failure_is_reported_in_both_forms(model, steps):
    steps.bad_token = 9
    with serving(model) as port, client_for(port) as client:
        with pytest.raises(openai.InternalServerError, match="a bad token"):
            client.completions.create(model="a/tiny", prompt=[9])
        with pytest.raises(openai.APIError, match="a bad token"):
            [*client.completions.create(model="a/tiny", prompt=[9], stream=True)]


def test_running_out_of_memory_is_reported_and_outlived(model, monkeypatch):
    def fail(self, *, row):
        raise MemoryError

    options = {"model": "a/tiny", "prompt": [9], "max_tokens": 2, "timeout": 60}
    with serving(model) as port, client_for(port) as client:
        with monkeypatch.context() as patch:
            patch.setattr(tensmith.Model, "reset", fail)
            with pytest.raises(openai.APIError, match="the server has failed"):
                list(client.completions.create(**options, stream=True))
        assert client.completions.create(**options).choices[0].finish_reason


def test_a_server_that_stops_tells_its_clients(model, steps, monkeypatch):
    monkeypatch.setattr("tensmith.llm.server._GRACE", 0)
    close = model.close
    monkeypatch.setattr(model, "close", lambda: (steps.may_go.set(), close()))
    steps.may_go.clear()
    with ExitStack() as connections:
        with serving(model) as port:
            client = connections.enter_context(client_for(port))
            options = {"model": "a/tiny", "messages": HELLO, "stream": True, **ENDLESS}
            stream = client.chat.completions.create(**options)
        with pytest.raises(openai.APIError, match="the model is closed"):
            list(stream)


def test_no_text_crosses_between_32_clients_and_nothing_leaks(model, monkeypatch):
    chats = [[{"role": "user", "content": f"{n} " * n}] for n in range(32)]
    same = {"max_tokens": 10, "logit_bias": {1: -100, 3: -100}}
    expected = {n: "".join(model.generate(chats[n], **same)) for n in range(32) if n % 3}
    assert len(set(expected.values())) == len(expected)
    alive, reasons, extend, finish = weakref.WeakSet(), [], Answer.extend, Answer.finish

    def extend_until_left(answer, logits):
        """Otherwise an answer could reach the capacity, though its client's leaving was missed."""
        alive.add(answer)
        if len(answer.tokens) == 20:
            wait_until(lambda: not answer.is_wanted)
        extend(answer, logits)

    monkeypatch.setattr(Answer, "extend", extend_until_left)
    monkeypatch.setattr(
        Answer, "finish", lambda self, why: (reasons.append(why), finish(self, why))
    )

    def talk(n):
        options = {"model": "a/tiny", "messages": chats[n], "temperature": 0, **ENDLESS}
        if n in expected:
            chunks = client.chat.completions.create(**options, max_tokens=10, stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        with client.chat.completions.create(**options, stream=True) as stream:
            list(islice(stream, 1 + n % 2))  # before any text, or after some
        return None

    with serving(model, queue=32 - model.rows) as port, client_for(port) as client:
        with ThreadPoolExecutor(32) as pool:
            assert [*pool.map(talk, range(32))] == [*map(expected.get, range(32))]
        wait_until(lambda: not alive and model._scheduler._thread is None)
        assert Counter(reasons) == {"length": len(expected), "cancelled": 32 - len(expected)}
        assert len(model._scheduler._rows.free) == model.rows
        client.completions.create(model="a/tiny", prompt="x", max_tokens=1, n=32)  # every place


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot send Ctrl-C to one process")
def test_the_command_with_a_key(tiny):
    command = [sys.executable, "-m", "tensmith", "serve", tiny.file, "--port=0"]
    options = {"env": os.environ | {"TENSMITH_API_KEY": "secret"}, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            start, _, rest = process.stderr.readline().rpartition(":")
            assert start == "serving tiny-0.1 at http://127.0.0.1"
            port = int(rest.removesuffix("/v1\n"))
            assert refusal(port, {}, JSON | {"Authorization": "Bearer é"})[0] == 401
            with client_for(port, "secre") as client, pytest.raises(openai.AuthenticationError):
                client.models.list()
            with client_for(port, "secret") as client:
                assert [card.id for card in client.models.list()] == ["tiny-0.1"]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (0, "")

"""Talk with a language model."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import click

from tensmith.cli.common.language import Loading, takes_loading
from tensmith.errors import InputError
from tensmith.llm import Generation, LanguageModel, PromptTooLong
from tensmith.llm.settings import Settings

_HELP = "/reset starts again. End a line with \\ to go on. Ctrl-C stops an answer, Ctrl-D leaves."
_ANSWER_SHARE = 0.25  # of the capacity, which old turns make way for
_CONTROLS = dict.fromkeys({*range(0x20), *range(0x7F, 0xA0)} - {ord("\n"), ord("\t")})


@dataclass
class _Conversation:
    model: LanguageModel
    opening: list[dict[str, str]]
    arguments: dict[str, Any]
    turns: list[dict[str, str]] = field(default_factory=list)

    def say(self, text: str) -> Generation:
        """Prints the answer. One that is interrupted is remembered as far as it went."""
        question, pieces = {"role": "user", "content": text}, []
        with self._start(question) as answer:
            try:
                for piece in answer:
                    pieces.append(piece)
                    _show(piece)
            finally:
                _show("\n")
                self.turns += [question, {"role": "assistant", "content": "".join(pieces)}]
        return answer

    def _start(self, question: dict[str, str]) -> Generation:
        model = self.model
        if not model.has_template:
            return model.generate(question["content"], **self.arguments)
        room = min(_ANSWER_SHARE * model.capacity, self.arguments["max_tokens"] or model.capacity)
        for old in range(0, len(self.turns), 2):
            with suppress(PromptTooLong):
                answer = self._generate([*self.turns[old:], question])
                if answer.prompt_tokens + room <= model.capacity:
                    self._forget(old)
                    return answer
                answer.close()
        answer = self._generate([question])
        self._forget(len(self.turns))
        return answer

    def _generate(self, messages: list[dict[str, str]]) -> Generation:
        return self.model.generate([*self.opening, *messages], **self.arguments)

    def _forget(self, count: int) -> None:
        if count:
            _note(f"the model holds {self.model.capacity} tokens, so it forgets the oldest turns")
            del self.turns[:count]


@click.command("chat")
@takes_loading
@click.option("-p", "--prompt", help="Answer just this, and end.")
@click.option("--system", help="Instructions for the whole conversation.")
@click.option("--max-tokens", type=int, help="The most in one answer.  [default: all that fit]")
@click.option("--temperature", type=float, help="0 takes the likeliest.  [default: the model's]")
@click.option("--top-k", type=int, help="Choose among this many of the likeliest tokens.")
@click.option("--top-p", type=float, help="Choose among those that have this share of probability.")
@click.option("--seed", type=int, help="Makes the choices repeatable.")
@click.option("--stop", multiple=True, help="End an answer before this text.")
def command(loading: Loading, prompt: str | None, system: str | None, **arguments: Any) -> None:
    """Talk with MODEL: a name on the Hugging Face Hub, a folder or a .tsm file.

    From a pipe, each line is a turn, and only the answers are printed.
    """
    arguments["stop"] = arguments["stop"] or None  # Then the model's own hold.
    Settings.of(arguments, {})  # A mistake is refused before the model is compiled.
    with loading.load() as model:
        if not model.has_template:
            if system:
                raise click.UsageError("this model has no chat template, so it takes no --system")
            _note("this model has no chat template, so each line is a prompt by itself")
        opening = [{"role": "system", "content": system}] if system else []
        conversation = _Conversation(model, opening, arguments)
        if prompt is not None:
            conversation.say(prompt)
        elif sys.stdin.isatty():
            _interact(conversation)
        else:
            for line in click.open_file("-", encoding="utf-8-sig", errors="replace"):
                if line.strip():
                    conversation.say(line.rstrip("\r\n"))


def _interact(conversation: _Conversation) -> None:
    with suppress(ImportError):  # It gives `input` its editing keys, but Windows has its own.
        import_module("readline")
    _note(_HELP)
    for text in _typed():
        if text == "/reset":
            conversation.turns.clear()
            continue
        try:
            start = time.perf_counter()
            answer = conversation.say(text)
        except KeyboardInterrupt:
            continue
        except InputError as error:
            _note(str(error))
            continue
        count, ending = len(answer.tokens), ", cut short" * (answer.finish_reason == "length")
        _note(f"{count} tokens, {count / (time.perf_counter() - start):.0f} a second{ending}")


def _typed() -> Iterator[str]:
    while True:
        try:
            text = input("> ")
            while text.endswith("\\"):
                text = f"{text[:-1]}\n{input('. ')}"
        except KeyboardInterrupt:
            click.echo()
            continue
        except EOFError:
            click.echo()
            return
        if text.strip() in ("/exit", "/quit"):
            return
        if text.strip():
            yield text.strip()


def _show(text: str) -> None:
    """What a model writes must not drive the terminal."""
    click.echo(text.translate(_CONTROLS) if sys.stdout.isatty() else text, nl=False, color=True)


def _note(text: str) -> None:
    click.secho(text, dim=True, err=True)

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tensmith.cli.main import main


def chat(tiny, *arguments, input=None):
    return CliRunner().invoke(main, ["chat", str(tiny.file), "--max-tokens=6", *arguments], input)


def test_each_line_of_a_pipe_is_a_turn(tiny, model):
    messages, expected = [{"role": "system", "content": "Be brief."}], ""
    for words in "héllo", "again":
        messages.append({"role": "user", "content": words})
        answer = "".join(model.generate(messages, max_tokens=6))
        messages.append({"role": "assistant", "content": answer})
        expected += f"{answer}\n"
    result = chat(tiny, "--system", "Be brief.", input="\ufeffhéllo\r\n\r\nagain")
    assert (result.exit_code, result.stdout_bytes.decode(), result.stderr) == (0, expected, "")
    assert expected.startswith(chat(tiny, "--system", "Be brief.", "-p", "héllo").stdout)


def test_old_turns_make_way(tiny):
    result = chat(tiny, input=f"{'x' * 150}\n" * 4)
    assert result.exit_code == 0
    assert "forgets the oldest turns" in result.stderr
    assert "but the model holds 400" in chat(tiny, input="x" * 500).stderr
    assert "top_p must be" in chat(tiny, "--top-p=2").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it has no pseudo-terminals")
def test_in_a_terminal(tiny):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "tensmith", "chat", tiny.file, "--max-tokens=6"]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process,
        open(ours, "r+b", buffering=0) as terminal,
    ):
        os.close(theirs)

        def answer_to(typed):
            terminal.write(typed)
            shown = b""
            while not shown.endswith(b"> "):
                shown += terminal.read(1000)
            return shown.partition(b"\n")[2].partition(b" tokens, ")[0]

        answer_to(b"")
        first = answer_to(b"hi\n")
        assert answer_to(b"hi\n") != first
        answer_to(b"/reset\n")
        assert answer_to(b"hi\n") == first
        terminal.write(b"/exit\n")
        assert process.wait(60) == 0

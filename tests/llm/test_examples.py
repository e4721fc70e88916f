import runpy
import sys


def test_generate(tiny, model, monkeypatch, capsys, pytestconfig):
    monkeypatch.setattr(sys, "argv", ["generate.py", str(tiny.file), "hello", "--tokens", "7"])
    runpy.run_path(str(pytestconfig.rootpath / "examples" / "generate.py"))
    expected = model.generate([{"role": "user", "content": "hello"}], max_tokens=7)
    assert capsys.readouterr().out == "".join(expected) + "\n"

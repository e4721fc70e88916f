import threading
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import tensmith
from tensmith.cli.main import main
from tensmith.llm.rows import Rows


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A Llama: in transformers, in its folder, and compiled by the command."""
    from conformance._language_models import save

    folder = tmp_path_factory.mktemp("llm") / "tiny-0.1"
    reference = save(folder, num_hidden_layers=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder.parent)
        result = CliRunner().invoke(main, ["compile", "tiny-0.1", "--capacity", "1000"])
    assert result.exit_code == 0, result.output
    return SimpleNamespace(reference=reference, folder=folder, file=folder.parent / "tiny-0.1.tsm")


@pytest.fixture
def model(tiny):
    with tensmith.llm.load(tiny.file, threads=1) as loaded:
        yield loaded


@pytest.fixture
def steps(model, monkeypatch):
    """Notes the tokens of each step. While `may_go` is clear, none starts."""
    watch, read = SimpleNamespace(seen=[], may_go=threading.Event(), bad_token=None), Rows.read

    def watched(self, rows, tokens):
        assert watch.may_go.wait(60)
        watch.seen.append([[*each] for each in tokens])
        if any(watch.bad_token in each for each in tokens):
            raise tensmith.RunError("a bad token")
        return read(self, rows, tokens)

    monkeypatch.setattr(Rows, "read", watched)
    watch.may_go.set()
    yield watch
    watch.may_go.set()

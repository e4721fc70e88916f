"""A `.pt2` file runs nothing. Each tampered file here would only create an empty marker."""

import io
import json
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from support.torch_models import assert_matches, noise
from torch.export import Dim, export

import tensmith
from tensmith.tools.verification import open_source

PROGRAM = "models/model.json"
TOUCH = "__import__('pathlib').Path('marker').touch()"


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.table = torch.nn.Parameter(noise(3, 3)), noise(3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, torch.neg, torch.exp, (x,)) @ self.weight + self.table
        return defaultdict(list, half=y[: x.shape[0] // 2] / x.shape[0], found=y[y > 0])


@pytest.fixture(scope="module")
def members():
    program, file = export(Model(), (noise(6, 3),), dynamic_shapes=({0: Dim.AUTO},)), io.BytesIO()
    torch.export.save(program, file)
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def saved(members, tmp_path, monkeypatch):
    """Writes the file with some members replaced, and makes sure in the end that nothing ran."""

    def save(replaced):
        with zipfile.ZipFile("model.pt2", "w") as archive:
            for name, data in (members | replaced).items():
                archive.writestr(f"model/{name}", data)
        return Path("model.pt2")

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("planted.py").write_text(f"{TOUCH}\nlist = list")
    yield save
    assert not Path("marker").exists()
    assert "planted" not in sys.modules


def pickled():
    torch.save(Marker(), file := io.BytesIO())
    return file.getvalue()


def test_example_inputs_guards_and_trees_run_nothing(saved, members):
    program = json.loads(members[PROGRAM])
    signature = program["graph_module"]["module_call_graph"][0]["signature"]
    assert '"builtins", "default_factory_name"' in signature["out_spec"]
    signature["out_spec"] = signature["out_spec"].replace('"builtins", "def', '"planted", "def')
    path = saved({"data/sample_inputs/model.pt": pickled(), PROGRAM: json.dumps(program)})
    model = tensmith.load(tensmith.compile(path), threads=1)
    assert [spec.name for spec in model.outputs] == ["half", "found"]
    assert_matches(model, Model(), noise(8, 3))

    path = saved({PROGRAM: json.dumps(program | {"guards_code": [f"{TOUCH} or True"]})})
    assert len(open_source(path, None, None).expected([noise(4, 3).numpy()])) == 2
    with pytest.raises(tensmith.CompileError, match="cannot be checked"):
        tensmith.compile(path)


@pytest.mark.parametrize("kind", ["weights", "constants"])
def test_pickled_tensors_are_refused(saved, members, kind):
    listing = f"data/{kind}/model_{kind}_config.json"
    [(name, entry)] = json.loads(members[listing])["config"].items()
    config = json.dumps({"config": {name: entry | {"use_pickle": True}}})
    path = saved({listing: config, f"data/{kind}/{entry['path_name']}": pickled()})
    with pytest.raises(tensmith.CompileError, match=f"'{name}' is a pickle"):
        tensmith.compile(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"expr_str": "', f'"expr_str": "{TOUCH} or ', "no formula of sizes"),
        ('"name": "x"', f'"name": "x={TOUCH}"', "no identifier"),
        ('"forward_arg_names": ["x"]', f'"forward_arg_names": ["x={TOUCH}"]', "no identifier"),
        ('"parameter_name": "weight"', '"parameter_name": "a\\", 0"', "no name of a tensor"),
        ("torch.ops.aten.neg.default", "torch.serialization.load", "not supported"),
        ("torch.ops.aten.neg.default", "torch.ops.aten.from_file.default", "not supported"),
    ],
)
def test_text_that_would_become_code_is_refused(saved, members, old, new, cause):
    text = members[PROGRAM].decode()
    assert old in text
    path = saved({PROGRAM: text.replace(old, new)})
    for read in tensmith.compile, lambda path: open_source(path, None, None):
        with pytest.raises(tensmith.CompileError, match=cause):
            read(path)


def test_unknown_ops_are_listed_with_the_unsupported_ones(saved, members):
    text = members[PROGRAM].decode().replace("aten.neg.", "mine.first.")
    text = text.replace("aten.matmul.", "mine.second.").replace("aten.exp.", "aten.poisson.")
    with pytest.raises(tensmith.CompileError, match=r"(?s)poisson.*mine.first.*mine.second"):
        tensmith.compile(saved({PROGRAM: text}))

import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
from support.programs import embedder

import tensmith
from tensmith.cli.main import main
from tensmith.llm.settings import Settings

WITHOUT_TORCH = """
import sys
import tensmith
print(ascii("".join(tensmith.llm.load(sys.argv[1]).generate("x", max_tokens=5))))
print(*sys.modules.keys() & {"torch", "transformers", "tensmith.compiler"})
"""


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny.folder, tmp_path / "copy")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_folder_is_compiled_once_for_its_contents(tiny, model, folder, monkeypatch, tmp_path):
    compiled = []

    def compile(_, options):
        compiled.append(options.weights)
        return tensmith.Program.open(tiny.file)

    monkeypatch.setenv("TENSMITH_COMPILE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tensmith.llm.loading._compile", compile)
    tensmith.llm.load(tiny.folder).close()
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, folder], capture_output=True)
    assert done.stdout.decode().strip() == ascii("".join(model.generate("x", max_tokens=5)))
    tensmith.llm.load(folder, weights="int8").close()
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    for _ in range(2):
        tensmith.llm.load(folder).close()
    assert compiled == [None, "int8", None]


def with_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    edit(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})


def with_its_own_tokenizer(folder):
    own = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    edit(folder / "tokenizer_config.json", **own)


def with_a_pickled_shard(folder):
    (folder / "model.safetensors").rename(folder / "model.bin")
    index = {"weight_map": {"lm_head.weight": "model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def without_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "a pickle"),
        (lambda f: (f / "model.safetensors").write_text("cut"), "cannot read the model"),
        (lambda f: (f / "tokenizer.json").unlink(), "tokenizer"),
        (lambda f: edit(f / "config.json", model_type="vit"), "does not generate text"),
        (lambda f: edit(f / "config.json", quantization_config={"bits": 4}), "quantised"),
        (lambda f: edit(f / "config.json", intermediate_size=8), r"makes it \(32, 8\)"),
        (lambda f: (f / "generation_config.json").write_text("{"), "generation_config.json"),
        (with_its_own_tokenizer, "own code is never run"),
        (with_own_code, "own code is never run"),
        (with_a_pickled_shard, "model.bin, which is no safetensors file"),
        (without_a_weight, "model.norm.weight, which is absent"),
    ],
)
def test_folders_that_are_refused(folder, damage, cause):
    damage(folder)
    with pytest.raises(tensmith.CompileError, match=cause):
        tensmith.llm.load(folder)


def rules_of(folder, **changes):
    from tensmith.llm.pretrained import reading

    edit(folder / "generation_config.json", **changes)
    return reading.generating_of(reading.read_model(folder, reading.read_config(folder)), 320)


def test_the_rules_of_generation(folder):
    rules = rules_of(folder, top_p=0.5, stop_strings="end", forced_bos_token_id=0)
    assert (rules.stop, rules.opening, rules.defaults) == ([1, 3], [], {"stop": "end"})
    assert Settings.of({}, rules_of(folder, do_sample=True).defaults) == Settings(
        temperature=1, top_p=0.5, stop=["end"]
    )
    with pytest.raises(tensmith.CompileError, match="json, top_k must be"):
        rules_of(folder, top_k=-1)
    with pytest.raises(tensmith.CompileError, match="json, eos_token_id must be ids"):
        rules_of(folder, eos_token_id="</s>")


def test_a_model_that_looks_ahead_is_refused(folder):
    from conformance._language_models import save

    save(folder, is_causal=False)
    with pytest.raises(tensmith.CompileError, match="other scores when it reads a text in pieces"):
        tensmith.llm.compile(folder)


def test_wrong_options_and_files(tiny):
    with pytest.raises(tensmith.CompileError, match="int3"):
        tensmith.llm.load(tiny.folder, weights="int3")
    with pytest.raises(tensmith.CompileError, match="rows must be"):
        tensmith.llm.load(tiny.folder, rows=0)
    with pytest.raises(tensmith.LoadError, match="compiled already, so weights"):
        tensmith.llm.load(tiny.file, weights="int8")
    with pytest.raises(tensmith.LoadError, match="No such file"):
        tensmith.llm.load("none.tsm")
    with pytest.raises(tensmith.LoadError, match="no tokenizer"):
        tensmith.llm.load(embedder())


def test_the_command_refuses_what_does_not_apply(folder):
    def compile(*arguments):
        return CliRunner().invoke(main, ["compile", str(folder), *map(str, arguments)]).output

    assert "takes no --state" in compile("--state", "a=b")
    assert "would overwrite" in compile("-o", folder / "model.safetensors")

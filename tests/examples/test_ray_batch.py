import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from support.onnx_models import normal, parse
from support.tools import require_module

from tensmith.formats.cache_folder import cache_folder

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = 800
# The example's own `main`, on a cluster of one machine, where a worker dies on its second batch.
DRIVER = """
import functools, os, signal, sys
import ray, ray_batch

def seen_at_home():
    names = "ray_bootstrap_config.yaml", ".credentials"
    return " ".join(open(os.path.expanduser(f"~/{name}")).read() for name in names)

def guarded_init():
    # Without that file, Ray would ask the clouds' metadata servers. So it must not even start.
    assert seen_at_home() == "{} mine"
    assert (os.environ["RAY_USAGE_STATS_ENABLED"], os.environ["TPU_VISIBLE_CHIPS"]) == ("0", "")
    assert "RAY_ADDRESS" not in os.environ
    init("local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=10**8)

class Doomed(ray_batch.Predictor):
    batches = 0

    def __call__(self, batch):
        self.batches += 1
        with open(f"{folder}/worker-{os.getpid()}", "w") as note:
            note.write(seen_at_home())
        if self.batches == 2:
            try:
                os.mkdir(f"{folder}/killed")
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return super().__call__(batch)

folder = os.getcwd()
init, ray.init = ray.init, guarded_init
ray_batch.predict = functools.partial(ray_batch.predict, predictor=Doomed)
ray_batch.main()
"""


def test_the_guards_are_up_before_ray_would_start(tmp_path, monkeypatch):
    def note_guards():
        seen.update(os.environ, cluster=(Path.home() / "ray_bootstrap_config.yaml").read_text())

    seen, ray = {}, mock.Mock(init=note_guards, is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", ray)
    cluster = runpy.run_path(str(EXAMPLES / "ray_batch.py"))["cluster"]
    with mock.patch.dict(os.environ, HOME=str(tmp_path), clear=True), cluster():
        pass
    guards = {"cluster": "{}", "RAY_USAGE_STATS_ENABLED": "0", "TPU_VISIBLE_CHIPS": ""}
    assert {name: seen.get(name) for name in guards} == guards


def test_no_row_is_lost_when_a_worker_is_killed_and_ray_gets_a_home_of_its_own(tmp_path):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    x, w = normal(ROWS, 4), normal(4)
    source = parse("(float[n, 4] x) => (float[n] y) { y = MatMul(x, w) }", w=w)
    onnx.save(source, tmp_path / "model.onnx")
    (tmp_path / "rows").mkdir()
    for ids in np.split(np.arange(ROWS), 8):
        rows = arrow.table({"id": ids, "x": list(x[ids])})
        parquet.write_table(rows, tmp_path / "rows" / f"{ids[0]}.parquet")

    (home := tmp_path / "home").mkdir()
    (home / ".credentials").write_text("mine")
    environment = os.environ | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(cache_folder().parent),
        "RAY_worker_niceness": "0",  # Or they starve beside other tests.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it to the loopback.
        "PYTHONPATH": os.pathsep.join([str(EXAMPLES), *sys.path]),
    }
    for name in "RAY_ADDRESS", "RAY_USAGE_STATS_ENABLED", "TPU_VISIBLE_CHIPS":
        environment.pop(name, None)
    command = [sys.executable, "-c", DRIVER, "model.onnx", "rows", "results", "--workers", "2"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr

    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("worker-*"))) >= 2
    assert {note.read_text() for note in tmp_path.glob("worker-*")} == {"{} mine"}
    assert list(home.iterdir()) == [home / ".credentials"]
    results = parquet.read_table(tmp_path / "results").sort_by("id")
    assert results["id"].to_pylist() == list(range(ROWS))
    np.testing.assert_allclose(results["y"].to_numpy(), x @ w, atol=1e-5)

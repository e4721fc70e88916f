"""Runs a model over the rows of Parquet files, on a Ray cluster or on this machine.

    pip install '.[ray]'
    python examples/ray_batch.py model.onnx rows/ results/ --workers 8 --target cpu:x86-64-v3

The rows need a column for each input of the model, and gain one for each output.
"""

import argparse
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import ray

import tensmith

CLUSTER_FILE = "ray_bootstrap_config.yaml"


class Predictor:
    """One lives in each worker. It loads the program once, and then takes batch after batch."""

    def __init__(self, program, threads):
        self.model = tensmith.load(ray.get(program), threads=threads)

    def __call__(self, batch):
        results = self.model(*(as_input(batch[spec.name]) for spec in self.model.inputs))
        names = [spec.name for spec in self.model.outputs]
        return batch | dict(zip(names, results if len(names) > 1 else [results], strict=True))


def as_input(column):
    """A Parquet column of lists arrives as an array of objects."""
    return [row.tolist() for row in column] if column.dtype == object else column


def predict(rows, program, workers, threads=1, batch_size=64, predictor=Predictor):
    """The program travels once to each machine. A worker that dies has its batches done again."""
    return rows.map_batches(
        predictor,
        fn_constructor_args=(ray.put(program), threads),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        batch_size=batch_size,
        max_restarts=-1,
        max_task_retries=-1,
    )


def stand_in_home():
    """A new folder with links to all in the user's home, such as packages and credentials."""
    home = Path(tempfile.mkdtemp(prefix="ray-home-"))
    (home / CLUSTER_FILE).write_text("{}")
    for entry in Path.home().glob("*"):
        with suppress(OSError):
            if entry.name == ".ray":  # Ray writes there.
                shutil.copytree(entry, home / entry.name)
            else:
                (home / entry.name).symlink_to(entry)
    return home


@contextmanager
def cluster():
    """Joins a running cluster, or starts one that sends nothing to the clouds' metadata addresses.

    Ray asks those where it runs, statistics or not, unless its home folder describes the cluster.
    """
    if ray.is_initialized():
        yield
        return
    real_home, home = str(Path.home()), stand_in_home()
    os.environ.update(HOME=str(home), USERPROFILE=str(home))
    os.environ["TPU_VISIBLE_CHIPS"] = ""  # It would ask about those too.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init()  # If this fails, the folder stays for any process that has started.
    try:
        yield
    finally:
        os.environ["RAY_ADDRESS"] = "auto"  # Or a late call of Ray's would start another cluster.
        ray.shutdown(wait_for_processes=True)
        os.environ.update(HOME=real_home, USERPROFILE=real_home)
        shutil.rmtree(home, ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a source model, with a dynamic batch")
    parser.add_argument("rows", help="a Parquet file, or a folder of them")
    parser.add_argument("results", help="the folder to write")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--target", action="append", help="what the workers' CPUs run")
    options = parser.parse_args()
    program = tensmith.compile(options.model, targets=options.target or "cpu")
    with cluster():
        rows = ray.data.read_parquet(options.rows)
        predict(rows, program, options.workers, options.threads).write_parquet(options.results)


if __name__ == "__main__":
    main()

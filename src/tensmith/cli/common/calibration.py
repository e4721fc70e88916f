"""The files of `--calibration`, and the report of what came of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tensmith.cli.common.tensor_files import WRITABLE_SUFFIXES, read_tensors
from tensmith.errors import InputError
from tensmith.formats.manifest import Calibration


def sample_files(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the files of arrays in it."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(p for p in path.iterdir() if p.suffix.lower() in WRITABLE_SUFFIXES)
        if not found:
            raise InputError(f"{path} has no samples: no {', '.join(WRITABLE_SUFFIXES)} file")
        files += found
    return files


def read_samples(files: Iterable[Path]) -> list[tuple[str, object]]:
    """Each file holds the inputs of one call."""
    samples: list[tuple[str, object]] = []
    for file in files:
        entries = read_tensors(file)
        by_name = {name: array for name, array in entries if name}
        samples.append((f"the sample {file}", by_name or tuple(array for _, array in entries)))
    return samples


def read_texts(files: Iterable[Path]) -> list[str]:
    texts = []
    for file in files:
        try:
            texts.append(file.read_text("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise InputError(f"{file} is not text in UTF-8: {error.reason}") from None
    return texts


def report(calibration: Calibration) -> Iterator[list[str]]:
    """The rows of a table."""
    counts = Counter(precision for _, precision in calibration.layers)
    layers = ", ".join(f"{count} in {precision}" for precision, count in sorted(counts.items()))
    yield ["layers", layers or "none can be narrower"]
    yield ["samples", str(calibration.samples)]
    for name, error in calibration.errors.items():
        yield ["error", f"at most {error:.3g} in {name}"]
    allowed = f", of {calibration.max_error:g} allowed" if calibration.max_error else ""
    yield ["with margin", f"{calibration.bound:.3g}{allowed}"]

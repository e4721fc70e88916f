"""IREE's end-to-end linalg tests, compiled and run as `tensmith check` does."""

from collections.abc import Iterator
from pathlib import Path

from conformance import Suite, corpus, devices
from tensmith.hal import create_device
from tensmith.tools.checking import Outcome, run_file

_UNSUPPORTED = {
    "f4E2M1FN": {
        "fp4_f32_conversion": "f4E2M1FN_scaled_to_f32 f32_to_f4E2M1FN_scaled",
        "small_float_arith": "add_f4E2M1FN denormal_f4E2M1FN",
    },
    "f8E4M3FN": {
        "small_float_arith": """add_f8E4M3FN special_f8E4M3FN negzero_negf_f8E4M3FN
            negzero_mul_f8E4M3FN round_to_nearest_even_denormal_f8E4M3FN"""
    },
    "f8E4M3FNUZ": {"small_float_arith": "add_f8E4M3FNUZ mul_f8E4M3FNUZ special_f8E4M3FNUZ"},
    "f8E5M2": {
        "small_float_arith": "add_f8E5M2 special_f8E5M2 negzero_negf_f8E5M2 negzero_mul_f8E5M2"
    },
    "f8E5M2FNUZ": {
        "small_float_arith": """add_f8E5M2FNUZ sub_f8E5M2FNUZ mul_f8E5M2FNUZ negf_f8E5M2FNUZ
            special_f8E5M2FNUZ round_to_nearest_even_f8E5M2FNUZ extf_denormal_f8E5M2FNUZ
            truncf_denormal_f8E5M2FNUZ"""
    },
    "i2": {"fp_to_subbyte": "f32_to_i2_1d", "subbyte_to_fp": "i2_to_f32_1d i2_to_f32_3d"},
    "i4": {"fp_to_subbyte": "f32_to_i4_1d", "subbyte_to_fp": "i4_to_f32_1d i4_to_f32_3d"},
}

# The cases that must fail, each with the reason that its error must give.
_REFUSED = {
    f"{file}.mlir: {name}": f"the type {element}:"
    for element, files in _UNSUPPORTED.items()
    for file, names in files.items()
    for name in names.split()
}
# Lavapipe ends a thread's loops after 65,535 trips.
_REFUSED_ON_LAVAPIPE = {"argmax.mlir: argmax_1d": "it loops for longer than this device allows"}


def run(corpora: Path | None) -> Iterator[Suite]:
    paths = sorted(corpus(corpora, "linalg").glob("*.mlir"))
    for device in devices():
        outcomes = {f"{path.name}: {o.name}": o for path in paths for o in run_file(path, device)}
        refused = _REFUSED | _REFUSED_ON_LAVAPIPE if _is_lavapipe(device) else _REFUSED
        yield judge(f"linalg on {device}", outcomes, refused)


def _is_lavapipe(device: str) -> bool:
    if device != "vulkan":
        return False
    with create_device(device) as gpu:
        return "llvmpipe" in gpu.info.name


def judge(name: str, outcomes: dict[str, Outcome], refused: dict[str, str]) -> Suite:
    suite = Suite(name, note="test functions")
    for case in sorted(refused.keys() - outcomes.keys()):
        suite.failed[case] = "is listed as refused, but there is no such case"
    for case, outcome in outcomes.items():
        report = "\n".join(outcome.failures)
        if case in refused and refused[case] in report:
            suite.known[case] = f"refused: {refused[case].removesuffix(':')}"
        elif case in refused:
            suite.failed[case] = report or "is listed as refused, but passes"
        elif outcome.failures or not outcome.dispatches:
            suite.failed[case] = report or "no kernel ran"
        else:
            suite.passed += 1
    return suite

import os
import subprocess
import sys


def test_offline_it_says_so_and_ranks_with_the_bundled_model(tmp_path, pytestconfig):
    examples = pytestconfig.rootpath / "examples"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    output = subprocess.check_output([sys.executable, examples / "demo.py"], env=offline, text=True)
    assert "Cannot reach the Hugging Face hub" in output
    closest = " ".join(output.partition("Closest to")[2].splitlines()[1:3])
    assert "concert" in closest
    assert "piano" in closest
    assert (examples / "demo_fallback.onnx").stat().st_size < 200_000

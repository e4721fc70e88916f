import runpy
from pathlib import Path

from support.tools import require_module

from tensmith.hal.drivers.vulkan import binding

GENERATOR = Path(__file__).parents[4] / "scripts/generate_vulkan_binding.py"


def test_the_binding_is_what_its_generator_prints(capsys):
    require_module("vulkan_object")
    runpy.run_path(str(GENERATOR), run_name="__main__")
    assert Path(binding.__file__).read_text() == capsys.readouterr().out

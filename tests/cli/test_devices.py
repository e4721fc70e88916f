import json

from click.testing import CliRunner

from tensmith import hal
from tensmith.cli.main import main

CPU = hal.get_driver("dylib").list_devices()[0]


def test_text():
    result = CliRunner().invoke(main, ["devices"])
    assert result.exit_code == 0
    assert result.output.startswith(f"cpu: {CPU.name}\n")
    assert {CPU.platform, *CPU.features} <= set(result.output.split())


def test_json():
    listed = json.loads(CliRunner().invoke(main, ["devices", "--json"]).output)
    assert listed[0] == {**CPU._asdict(), "features": list(CPU.features)}

import runpy
from pathlib import Path


def test_the_c_kernel_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/c_kernel.py"), run_name="__main__")
    first, second = capsys.readouterr().out.splitlines()
    assert first == "2x + 1 = [1. 3. 5. 7.] ... 1.999999e+06"
    assert second == "4x + 1 = [ 1.  5.  9. 13.] ... 3.999997e+06"

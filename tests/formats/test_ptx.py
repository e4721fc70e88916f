import pytest
from support import ptx_kernels
from support.ptx import require_assembler

from conformance.ptx import assemble
from tensmith.errors import LoadError
from tensmith.formats.ptx import Header, PtxExecutable, Windows, read_header
from tensmith.hal.drivers.cuda import mover

TILE = ptx_kernels.named("tile")


def test_kernels_come_back_as_they_were_packed():
    executable = PtxExecutable(tuple(ptx_kernels.every()))
    assert PtxExecutable.from_bytes(executable.to_bytes()) == executable


def test_the_header_is_read_past_comments():
    commented = TILE._replace(code=f"// .target sm_50 .entry other()\n{TILE.code}")
    assert read_header(commented) == Header(90, True, "test_tile", 13)


@pytest.mark.parametrize(
    "kernel",
    [
        TILE._replace(threads=-1),
        TILE._replace(cluster=(1, 1)),
        TILE._replace(cluster=(0, 1, 1)),
        TILE._replace(grid=1),
        *(
            TILE._replace(maps=(TILE.maps[0]._replace(**fields),))
            for fields in [
                {"element": "f8"},
                {"strides": ()},
                {"box": (8,)},
                {"swizzle": 16},
                {"windows": Windows((0,), (0,))},
            ]
        ),
    ],
)
def test_a_malformed_launch_is_refused(kernel):
    with pytest.raises(LoadError, match="launches are malformed"):
        PtxExecutable.from_bytes(PtxExecutable((kernel,)).to_bytes())


@pytest.mark.parametrize("starts_early", [False, True])
def test_the_kernel_of_the_driver_assembles(starts_early):
    require_assembler()
    assert "0 bytes spill" in assemble(mover.kernel(starts_early))

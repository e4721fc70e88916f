"""Resizing images."""

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.quantizing import round_away
from tensmith.compiler.frontends.tflite.registry import moves, shape_from
from tensmith.compiler.ir import Index


def _sources(old: Index, new: Index, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Where along the old axis each new element, or else its middle, lies."""
    ratio = (old - 1, sizes.maximum(new - 1, 1)) if align_corners else (old, new)
    scale = tb.divide(*(tb.from_known(n, dtypes.float32) for n in ratio))
    return (tb.arange(new, dtypes.float32) + half_pixel_centers / 2) * scale


@moves("RESIZE_BILINEAR")
def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    y = x.astype(dtypes.float32)
    for axis, new in reversed(list(enumerate(shape_from(size), 1))):
        sources = _sources(x.shape[axis], new, align_corners, half_pixel_centers)
        y = tb.resample(y, axis, sources - half_pixel_centers / 2, tb.LINEAR)
    return (y if x.is_float else round_away(y)).astype(x.dtype)


@moves("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    for axis, new in enumerate(shape_from(size), 1):
        if not align_corners and (factor := tb.whole_factor(x.shape[axis], new)):
            x = tb.upsample(x, tb.replaced([1] * x.rank, axis, factor))
        else:
            sources = _sources(x.shape[axis], new, align_corners, half_pixel_centers)
            x = tb.resample_nearest(x, {axis: round_away(sources) if align_corners else sources})
    return x

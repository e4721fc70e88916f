"""The driver's own kernel, which copies and fills. With it, all of a graph's nodes are kernels."""

from functools import cache

from tensmith.formats.ptx import Kernel
from tensmith.hal.drivers.cuda.context import Context
from tensmith.hal.drivers.cuda.executable import Function
from tensmith.hal.layout import Access, DescriptorSetLayout, ExecutableLayout

COPIES = -1
"""As the pattern. Any other is the 32 bits to repeat, and the source is then not read."""

_LAYOUT = ExecutableLayout((DescriptorSetLayout((Access.READ, Access.WRITE)),), push_constants=2)

_MODULE = """
.version {version}
.target {target}
.address_size 64
.visible .entry tensmith_move(
  .param .u64 status, .param .u64 parameters, .param .u64 scratch, .param .u64 counters,
  .param .u32 x, .param .u32 y, .param .u32 z, .param .u32 zero,
  .param .u64 source, .param .u64 target, .param .u64 size, .param .u64 pattern)
{{
  .reg .pred %copies, %skips;
  .reg .b32 %own, %group, %threads, %groups, %word, %a, %b, %c, %d;
  .reg .b64 %source, %target, %size, %pattern, %both, %thread, %all, %done, %end, %at, %from, %to;
  ld.param.u64 %source, [source];
  ld.param.u64 %target, [target];
  ld.param.u64 %size, [size];
  ld.param.u64 %pattern, [pattern];
  setp.lt.s64 %copies, %pattern, 0;
  cvt.u32.u64 %word, %pattern;
  or.b64 %both, %source, %target;
  mov.u32 %own, %tid.x;
  mov.u32 %group, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %groups, %nctaid.x;
  mad.lo.u32 %own, %group, %threads, %own;
  cvt.u64.u32 %thread, %own;
  mul.wide.u32 %all, %groups, %threads;
  mov.u64 %done, 0;
  {wait}
  {loops}
  ret;
}}
"""

# Moves as much of the rest as it can in units of one width, if both addresses allow that.
_LOOP = """
  and.b64 %at, %both, {width} - 1;
  setp.ne.u64 %skips, %at, 0;
  @%skips bra AFTER_{width};
  and.b64 %end, %size, -{width};
  mad.lo.u64 %at, %thread, {width}, %done;
  mov.u64 %done, %end;
LOOP_{width}:
  setp.ge.u64 %skips, %at, %end;
  @%skips bra AFTER_{width};
  add.u64 %from, %source, %at;
  add.u64 %to, %target, %at;
  {repeat}
  @%copies ld.global.{type} {unit}, [%from];
  st.global.{type} [%to], {unit};
  mad.lo.u64 %at, %all, {width}, %at;
  bra LOOP_{width};
AFTER_{width}:
"""
_UNITS = (
    (16, "v4.b32", "{%a, %b, %c, %d}", "".join(f"mov.b32 %{r}, %word; " for r in "abcd")),
    (4, "b32", "%a", "mov.b32 %a, %word;"),
    (1, "u8", "%a", "cvt.u32.u64 %a, %at; and.b32 %a, %a, 3; prmt.b32 %a, %word, 0, %a;"),
)


def kernel(starts_early: bool) -> Kernel:
    """Its bindings are the source and the target, and its constants the size and the pattern."""
    code = _MODULE.format(
        version="7.8" if starts_early else "6.3",
        target="sm_90" if starts_early else "sm_75",
        wait="griddepcontrol.launch_dependents; griddepcontrol.wait;" * starts_early,
        loops="".join(_LOOP.format(width=w, type=t, unit=u, repeat=r) for w, t, u, r in _UNITS),
    )
    grid = "min((c0 + 4095) // 4096, 8 * cores)", 1, 1
    return Kernel("move", code, 256, grid=grid, starts_early=starts_early)


@cache
def mover(context: Context) -> Function:
    return Function(context, kernel(context.card.has_early_starts), _LAYOUT)

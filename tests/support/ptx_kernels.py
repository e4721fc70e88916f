"""The kernels of the HAL's tests in PTX, each with a twin in NumPy for the imitation of CUDA."""

import numpy as np
from support.fake_cuda import TWINS, memory

from tensmith.hal.drivers.cuda import FORMAT, Kernel, PtxExecutable, TensorMap, Windows

_MODULE = """
.version {version}
.target {target}
.address_size 64
.extern .shared .align 128 .b8 pool[];
.visible .entry {name}(
  .param .u64 status, .param .u64 parameters, .param .u64 scratch, .param .u64 counters,
  .param .u32 x, .param .u32 y, .param .u32 z, .param .u32 zero {more})
{{
  .reg .pred %p;
  .reg .b32 %x, %y, %z, %width, %height, %r<8>;
  .reg .b64 %status, %parameters, %scratch, %counters, %b<4>, %c<4>, %at;
  mov.u32 %x, %ctaid.x; ld.param.u32 %r0, [x]; add.u32 %x, %x, %r0;
  mov.u32 %y, %ctaid.y; ld.param.u32 %r0, [y]; add.u32 %y, %y, %r0;
  mov.u32 %z, %ctaid.z; ld.param.u32 %r0, [z]; add.u32 %z, %z, %r0;
  mov.u32 %width, %nctaid.x; mov.u32 %height, %nctaid.y;
  {loads}
  {body}
}}
"""
_KERNELS = {}


def kernel(name, bindings, constants, body, target="sm_75", **launch):
    """Registers one of a single thread. Its twin takes a `Launch`, its bindings and constants."""
    names = [*(f"b{n}" for n in range(bindings)), *(f"c{n}" for n in range(constants))]
    maps = [f", .param .align 64 .b8 m{n}[128]" for n in range(len(launch.get("maps", ())))]
    loaded = ["status", "parameters", "scratch", "counters", *names]
    code = _MODULE.format(
        version="6.3" if target == "sm_75" else "8.0",
        target=target,
        name=f"test_{name}",
        more="".join([*(f", .param .u64 {each}" for each in names), *maps]),
        loads=" ".join(f"ld.param.u64 %{each}, [{each}];" for each in loaded),
        body=body,
    )
    _KERNELS[name] = Kernel(name, code, 1, **launch)
    return lambda twin: TWINS.setdefault(f"test_{name}", twin)


def named(name):
    return _KERNELS[name]


def every():
    return list(_KERNELS.values())


def executable(device, names):
    return FORMAT, PtxExecutable(tuple(map(named, names))).to_bytes()


@kernel("add", 3, 1, """
  cvt.u64.u32 %at, %x; setp.ge.s64 %p, %at, %c0; @%p ret;
  mad.wide.u32 %at, %x, 4, %b0; ld.global.u32 %r0, [%at];
  mad.wide.u32 %at, %x, 4, %b1; ld.global.u32 %r1, [%at];
  add.u32 %r0, %r0, %r1; mad.wide.u32 %at, %x, 4, %b2; st.global.u32 [%at], %r0;
""")  # fmt: skip
def _add(launch, a, b, out, most):
    count = min(launch.grid[0], most)
    memory(out, count)[:] = memory(a, count) + memory(b, count)


@kernel("number", 1, 0, """
  mad.lo.u32 %r0, %z, %height, %y; mad.lo.u32 %r0, %r0, %width, %x;
  mad.wide.u32 %at, %r0, 4, %b0; add.u32 %r0, %r0, 1; red.global.add.u32 [%at], %r0;
""")  # fmt: skip
def _number(launch, out):
    (x, y, z), (width, height, _) = launch.workgroups(), launch.grid
    ids = ((z * height + y) * width + x).ravel()
    memory(out, ids.max() + 1)[ids] += ids + 1


@kernel("mirror", 2, 0, """
  sub.u32 %r0, %width, %x; mad.wide.u32 %at, %r0, 4, %b0; ld.global.u32 %r0, [%at+-4];
  add.u32 %r0, %r0, 1; mad.wide.u32 %at, %x, 4, %b1; st.global.u32 [%at], %r0;
""")  # fmt: skip
def _mirror(launch, source, out):
    memory(out, launch.grid[0])[:] = memory(source, launch.grid[0])[::-1] + 1


@kernel("constants", 1, 3, """
  setp.eq.u32 %p, %x, 1; @%p mov.u64 %c0, %c1; setp.eq.u32 %p, %x, 2; @%p mov.u64 %c0, %c2;
  mad.wide.u32 %at, %x, 8, %b0; st.global.u64 [%at], %c0;
""")  # fmt: skip
def _constants(launch, out, *constants):
    memory(out, launch.grid[0], np.int64)[:] = constants[: launch.grid[0]]


@kernel("parameters", 1, 0, """
  mad.wide.u32 %at, %x, 8, %parameters; ld.global.u64 %c0, [%at];
  mad.wide.u32 %at, %x, 8, %b0; st.global.u64 [%at], %c0;
""")  # fmt: skip
def _parameters(launch, out):
    memory(out, 2 * launch.grid[0])[:] = memory(launch.parameters, 2 * launch.grid[0])


@kernel("fail", 0, 1, """
  add.u32 %x, %x, 1; setp.eq.u32 %p, %x, %width; @%p st.global.u32 [%status], %c0;
""")  # fmt: skip
def _fail(launch, status):
    memory(launch.status, 1)[0] = status


# Each workgroup leaves its number in the scratch, and the last to count itself adds them up.
@kernel("total", 1, 1, """
  mad.wide.u32 %at, %x, 4, %scratch; st.global.u32 [%at], %x; fence.acq_rel.gpu;
  atom.global.add.u32 %r0, [%counters], 1; add.u32 %r0, %r0, 1;
  setp.ne.u32 %p, %r0, %width; @%p ret;
  fence.acq_rel.gpu; mov.u32 %r1, 0;
NEXT:
  sub.u32 %r0, %r0, 1; mad.wide.u32 %at, %r0, 4, %scratch; ld.volatile.global.u32 %r2, [%at];
  add.u32 %r1, %r1, %r2; setp.ne.u32 %p, %r0, 0; @%p bra NEXT;
  st.global.u32 [%b0], %r1;
""", grid=("min(c0 * x, cores)", 1, 1), scratch_bytes="4 * cores + c0", counters=1)  # fmt: skip
def _total(launch, out, _):
    memory(launch.scratch, launch.grid[0])[:] = range(launch.grid[0])
    memory(launch.counters, 1)[0] += launch.grid[0]
    if memory(launch.counters, 1)[0] == launch.grid[0]:
        memory(out, 1)[0] = memory(launch.scratch, launch.grid[0]).sum()


# As "mirror", but it starts early, and adds the size of its cluster.
@kernel("eager", 2, 0, """
  griddepcontrol.launch_dependents; griddepcontrol.wait;
  sub.u32 %r0, %width, %x; mad.wide.u32 %at, %r0, 4, %b0; ld.global.u32 %r0, [%at+-4];
  mov.u32 %r1, %cluster_nctarank; add.u32 %r0, %r0, %r1;
  mad.wide.u32 %at, %x, 4, %b1; st.global.u32 [%at], %r0;
""", "sm_90a", cluster=(2, 1, 1), starts_early=True)  # fmt: skip
def _eager(launch, source, out):
    memory(out, launch.grid[0])[:] = memory(source, launch.grid[0])[::-1] + launch.cluster[0]


def _loads(instruction):
    """Copies 256 bytes through shared memory, from the tensor map to binding 1."""
    return f"""
  mov.u32 %r0, pool; add.u32 %r1, %r0, 65536; mov.u32 %r2, 0; mov.u32 %r3, -1;
  mov.u64 %at, m0; cvta.param.u64 %at, %at;
  mbarrier.init.shared.b64 [%r1], 1; fence.proxy.async;
  mbarrier.arrive.expect_tx.shared.b64 _, [%r1], 256;
  cp.async.bulk.tensor.{instruction};
WAIT:
  mbarrier.try_wait.parity.shared.b64 %p, [%r1], 0; @!%p bra WAIT;
  cp.async.bulk.global.shared::cta.bulk_group [%b1], [%r0], 256;
  cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
"""


_ARRIVING = "shared::cluster.global.mbarrier::complete_tx::bytes"


# The first 8 by 8 of a matrix of c0 columns, which starts at byte 16 and has p1 rows.
@kernel(
    "tile", 2, 2, _loads(f"2d.{_ARRIVING} [%r0], [%at, {{%r2, %r2}}], [%r1]"), "sm_90a",
    shared_bytes=65544, maps=(TensorMap(0, "i32", ("c0", "p1"), ("4 * c0",), (8, 8), offset=16),),
)  # fmt: skip
def _tile(launch, _, out, *constants):
    address, (columns, rows) = launch.maps[0]
    matrix = memory(address, rows * columns).reshape(rows, columns)
    memory(out, 64)[:] = np.pad(matrix, (0, 8))[:8, :8].ravel()


# The first tap of the first 16 windows of 3 by 1, over an image of 4 by c0 pixels of 4 channels.
@kernel(
    "windows", 2, 1,
    _loads(f"4d.im2col.{_ARRIVING} [%r0], [%at, {{%r2, %r3, %r2, %r2}}], [%r1], {{0, 0}}"),
    "sm_90a", shared_bytes=65544,
    maps=(TensorMap(
        0, "i32", (4, 4, "c0", 1), (16, 64, "64 * c0"), (4, 16), windows=Windows((-1, 0), (-1, 0))
    ),),
)  # fmt: skip
def _windows(launch, _, out, height):
    image = memory(launch.maps[0][0], 64).reshape(4, 4, 4)
    memory(out, 64)[:] = np.pad(image, ((0, 0), (1, 0), (0, 0)))[:, :4].ravel()

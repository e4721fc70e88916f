// Each device has a table of its own, and any other device is an error.
util.global private @a = #hal.device.target<"local"> : !hal.device
util.global private @b = #hal.device.target<"local"> : !hal.device
// CHECK: util.global private @__scalars_memoize_cache_a : !hal.memo
// CHECK: hal.memo.create capacity(8)
// CHECK: util.global private @__scalars_memoize_cache_b : !hal.memo
// CHECK: util.func private @__scalars_memoize_lookup(%[[D:.+]]: !hal.device, %{{.+}}: i64, %[[N:.+]]: index, %[[X:.+]]: f32)
// CHECK: %[[MEMO:.+]] = util.global.load immutable @__scalars_memoize_cache_a
// CHECK: hal.memo.call %[[MEMO]], @__scalars_memoize_apply(%[[D]], %{{.+}}, %[[N]], %[[X]])
// CHECK: util.global.load immutable @__scalars_memoize_cache_b
// CHECK: cf.assert %{{.+}}, "a memoized result was looked up on a device that the program does not know"
// CHECK: util.func public @scalars
// CHECK: util.call @__scalars_memoize_lookup
util.func public @scalars(%flag: i1, %n: index, %x: f32, %affinity: i64) -> index {
  %a = util.global.load immutable @a : !hal.device
  %b = util.global.load immutable @b : !hal.device
  %device = arith.select %flag, %a, %b : !hal.device
  %r:2 = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> index, f32 {
    hal.return %n, %x : index, f32
  }
  util.return %r#0 : index
}

// -----

// A buffer is no key, since its contents can change.
util.global private @device = #hal.device.target<"local"> : !hal.device
// CHECK-NOT: hal.memo
// CHECK: util.call @__buffer_memoize_apply
util.func public @buffer(%buffer: !hal.buffer, %affinity: i64) -> !hal.buffer {
  %device = util.global.load immutable @device : !hal.device
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> !hal.buffer {
    hal.return %buffer : !hal.buffer
  }
  util.return %r : !hal.buffer
}

// -----

// A region with nothing dynamic still runs at load.
util.global private @device = #hal.device.target<"local"> : !hal.device
// CHECK-NOT: hal.memo
// CHECK: util.global private @__static_memoize_result_0_device
// CHECK: cf.assert
util.func public @static(%affinity: i64) -> i64 {
  %device = util.global.load immutable @device : !hal.device
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> i64 {
    hal.return %affinity : i64
  }
  util.return %r : i64
}

// Constants are cloned in. Immutable globals come before dynamic values, among which is a mutable
// global. The region's own device and affinity are the first two arguments.
util.global private @device = #hal.device.target<"local"> : !hal.device
util.global private @fixed = 2 : i32
util.global private mutable @changing = 3 : i16
// CHECK: util.func private @__captures_memoize_apply(%[[D:.+]]: !hal.device, %[[A:.+]]: i64, %[[FIXED:.+]]: i32, %[[N:.+]]: index, %[[CHANGING:.+]]: i16)
// CHECK-SAME: inlining_policy = #util.inline.never
// CHECK-NEXT: %[[SEVEN:.+]] = arith.constant 7 : i8
// CHECK-NEXT: "test.use"(%[[N]], %[[CHANGING]], %[[SEVEN]], %[[FIXED]], %[[D]], %[[A]])
// CHECK-NOT: util.initializer
// CHECK: util.func public @captures
// CHECK: util.call @__captures_memoize_apply
util.func public @captures(%n: index, %affinity: i64) {
  %device = util.global.load immutable @device : !hal.device
  %fixed = util.global.load immutable @fixed : i32
  %changing = util.global.load @changing : i16
  %seven = arith.constant 7 : i8
  hal.device.memoize<%device : !hal.device> affinity(%affinity) {
    "test.use"(%n, %changing, %seven, %fixed, %device, %affinity) : (index, i16, i8, i32, !hal.device, i64) -> ()
    hal.return
  }
  util.return
}

// -----

// An affinity that is no constant is not dynamic: the initializer passes -1. The device's name
// loses its underscores, and a lookup on another device gives zeros and nulls.
util.global private @__device_0 = #hal.device.target<"local"> : !hal.device
// CHECK: util.global private @__any_queue_memoize_result_0_device_0 : !hal.command_buffer
// CHECK-NEXT: util.global private @__any_queue_memoize_result_1_device_0 : f32
// CHECK-NEXT: util.initializer
// CHECK-NEXT: %[[D:.+]] = util.global.load immutable @__device_0
// CHECK-NEXT: %[[A:.+]] = arith.constant -1 : i64
// CHECK-NEXT: %[[R:.+]]:2 = util.call @__any_queue_memoize_apply(%[[D]], %[[A]])
// CHECK-NEXT: util.global.store %[[R]]#0, @__any_queue_memoize_result_0_device_0
// CHECK: util.func private @__any_queue_memoize_lookup
// CHECK: util.cmp.eq
// CHECK: } else {
// CHECK-NEXT: util.null : !hal.command_buffer
// CHECK-NEXT: arith.constant 0.0
// CHECK: util.func public @any_queue
// CHECK: util.call @__any_queue_memoize_lookup
util.func public @any_queue(%affinity: i64) -> f32 {
  %device = util.global.load immutable @__device_0 : !hal.device
  %r:2 = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> !hal.command_buffer, f32 {
    %commands = hal.command_buffer.create device(%device : !hal.device) mode(None) categories(Dispatch) affinity(%affinity) : !hal.command_buffer
    %half = arith.constant 0.5 : f32
    hal.return %commands, %half : !hal.command_buffer, f32
  }
  util.return %r#1 : f32
}

// -----

// Each of two regions gets its own names, and the constant affinity reaches the initializer.
util.global private @device = #hal.device.target<"local"> : !hal.device
// CHECK: util.func private @__two_memoize_apply(
// CHECK: util.global private @__two_memoize_result_0_device :
// CHECK: arith.constant 6 : i64
// CHECK: util.func private @__two_memoize_lookup(
// CHECK: util.func private @__two_memoize_apply_0(
// CHECK: util.global private @__two_memoize_result_0_device_0 :
// CHECK: util.call @__two_memoize_apply_0(
// CHECK: util.func private @__two_memoize_lookup_0(
// CHECK: util.func public @two
// CHECK: util.call @__two_memoize_lookup(
// CHECK: util.call @__two_memoize_lookup_0(
util.func public @two() -> (i64, i64) {
  %device = util.global.load immutable @device : !hal.device
  %six = arith.constant 6 : i64
  %a = hal.device.memoize<%device : !hal.device> affinity(%six) -> i64 {
    hal.return %six : i64
  }
  %b = hal.device.memoize<%device : !hal.device> affinity(%six) -> i64 {
    hal.return %six : i64
  }
  util.return %a, %b : i64, i64
}

// -----

// CHECK: util.func private @__blocks_memoize_apply(%{{.+}}: !hal.device, %[[A:.+]]: i64, %[[FLAG:.+]]: i1)
// CHECK-NEXT: %[[ONE:.+]] = arith.constant 1
// CHECK-NEXT: cf.cond_br %[[FLAG]]
// CHECK: util.return %[[ONE]]
// CHECK: util.return %[[A]]
// CHECK: util.func public @blocks
util.func public @blocks(%device: !hal.device, %affinity: i64, %flag: i1) -> i64 {
  %one = arith.constant 1 : i64
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> i64 {
    cf.cond_br %flag, ^yes, ^no
  ^yes:
    hal.return %one : i64
  ^no:
    hal.return %affinity : i64
  }
  util.return %r : i64
}

// -----

// The result is computed only once what it reads has its value.
// CHECK: util.func public @late_global
// CHECK: util.global.store %{{.+}}, @size
// CHECK: util.global private @__late_global_memoize_result_0_device
// CHECK-NEXT: util.initializer
util.global private @device = #hal.device.target<"local"> : !hal.device
util.global private @size : index
util.func public @late_global(%affinity: i64) -> index {
  %device = util.global.load immutable @device : !hal.device
  %size = util.global.load immutable @size : index
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> index {
    hal.return %size : index
  }
  util.return %r : index
}
util.initializer {
  %size = arith.constant 5 : index
  util.global.store %size, @size : index
  util.return
}

// -----

// An initializer could run before the result is ready, so what it calls does not look one up.
// CHECK-NOT: memoize_lookup
// CHECK: util.call @__used_at_load_memoize_apply
util.global private @device = #hal.device.target<"local"> : !hal.device
util.initializer {
  %r = util.call @used_at_load() : () -> i64
  util.return
}
util.func private @used_at_load() -> i64 {
  %device = util.global.load immutable @device : !hal.device
  %any = arith.constant -1 : i64
  %r = hal.device.memoize<%device : !hal.device> affinity(%any) -> i64 {
    hal.return %any : i64
  }
  util.return %r : i64
}

// -----

// The inner region's result is ready before the outer region runs.
// CHECK: util.global.store %{{.+}}, @__nested_memoize_result_0_device :
// CHECK: util.func private @__nested_memoize_apply_0(
// CHECK-NEXT: util.call @__nested_memoize_lookup(
// CHECK: util.global.store %{{.+}}, @__nested_memoize_result_0_device_0 :
util.global private @device = #hal.device.target<"local"> : !hal.device
util.func public @nested(%affinity: i64) -> i64 {
  %device = util.global.load immutable @device : !hal.device
  %outer = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> i64 {
    %inner = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> i64 {
      hal.return %affinity : i64
    }
    hal.return %inner : i64
  }
  util.return %outer : i64
}

// -----

// So could another region's initializer, through a call.
// CHECK: util.func public @outer
// CHECK-NOT: memoize_result
// CHECK: util.call @__callee_memoize_apply
util.global private @device = #hal.device.target<"local"> : !hal.device
util.func public @outer(%affinity: i64) -> i64 {
  %device = util.global.load immutable @device : !hal.device
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> i64 {
    %inner = util.call @callee(%device, %affinity) : (!hal.device, i64) -> i64
    hal.return %inner : i64
  }
  util.return %r : i64
}
util.func private @callee(%device: !hal.device, %affinity: i64) -> i64 {
  %r = hal.device.memoize<%device : !hal.device> affinity(%affinity) -> i64 {
    hal.return %affinity : i64
  }
  util.return %r : i64
}

util.global private mutable @count = 4 : i64
util.global private @weights : tensor<2xf32>
util.global private @device = #hal.device.target<"local"> : !hal.device
util.initializer {
  %0 = util.unfoldable_constant dense<[1.0, 2.0]> : tensor<2xf32>
  util.global.store %0, @weights : tensor<2xf32>
  util.return
}
util.func private @is_null(%device: !hal.device) -> i1 attributes {inlining_policy = #util.inline.never} {
  %null = util.null : !hal.device
  %same = util.cmp.eq %device, %null : !hal.device
  util.return %same : i1
}
util.func public @main() -> i1 {
  %device = util.global.load immutable @device : !hal.device
  %0 = util.call @is_null(%device) : (!hal.device) -> i1
  %1 = util.optimization_barrier %0 : i1
  util.return %1 : i1
}

// -----

func.func @assertions() {
  %n = util.unfoldable_constant 2 : index
  %yes = util.unfoldable_constant 1 : i32
  %no = arith.constant 0 : i32
  %0 = flow.tensor.dynamic_constant dense<[1.0, 2.0]> : tensor<2xf32> -> tensor<?xf32>
  %1 = flow.tensor.tie_shape %0 : tensor<?xf32>{%n}
  %2 = flow.tensor.reshape %1 : tensor<?xf32>{%n} -> tensor<1x2xf32>
  %3 = flow.tensor.bitcast %2 : tensor<1x2xf32> -> tensor<2xi32>
  check.expect_true(%yes) : i32
  check.expect_false(%no) : i32
  check.expect_all_true(%3) : tensor<2xi32>
  check.expect_eq(%0, %1) : tensor<?xf32>
  check.expect_eq_const(%3, dense<[0x3F800000, 0x40000000]> : tensor<2xi32>) : tensor<2xi32>
  check.expect_almost_eq(%0, %1, atol 0.5, rtol 0.25) : tensor<?xf32>
  check.expect_almost_eq_const(%2, dense<1.5> : tensor<1x2xf32>, atol 0.5) : tensor<1x2xf32>
  return
}

// CHECK-LABEL: @softmax_of_columns
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
// CHECK-NOT: linalg.softmax
func.func @softmax_of_columns(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %0 = linalg.softmax dimension(0) ins(%x : tensor<?x3xf32>) outs(%x : tensor<?x3xf32>) -> tensor<?x3xf32>
  return %0 : tensor<?x3xf32>
}

// -----

// CHECK-LABEL: @halves_sum_in_floats
// CHECK: math.exp {{.*}} : f32
// CHECK: arith.truncf
func.func @halves_sum_in_floats(%x: tensor<9xf16>) -> tensor<9xf16> {
  %0 = linalg.softmax dimension(0) ins(%x : tensor<9xf16>) outs(%x : tensor<9xf16>) -> tensor<9xf16>
  return %0 : tensor<9xf16>
}

// -----

// CHECK-LABEL: @attention_with_a_masked_row
// CHECK-NOT: tsm.attention
// CHECK: arith.select
!t = tensor<2x?xf32>
func.func @attention_with_a_masked_row(%q: !t, %k: !t, %v: !t) -> !t {
  %mask = arith.constant dense<[[0.5, 0.0], [0xFF800000, 0xFF800000]]> : tensor<2x2xf32>
  %0 = tsm.attention %q, %k, %v into %q mask(%mask) {scale = 0.25 : f64, zero_nan_rows}
      : (!t, !t, !t, !t, tensor<2x2xf32>) -> !t
  return %0 : !t
}

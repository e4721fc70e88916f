// CHECK-LABEL: @equal_ops_on_separate_destinations
// CHECK: %[[PRODUCT:.*]] = linalg.matmul
// CHECK-NOT: linalg.matmul ins(%arg0, %arg1
// CHECK: tensor.empty
// CHECK: linalg.fill
// CHECK: %[[OTHER:.*]] = linalg.matmul ins(%arg1, %arg0
// CHECK: return %[[PRODUCT]], %[[PRODUCT]], %[[OTHER]]
!t = tensor<3x3xf32>
func.func @equal_ops_on_separate_destinations(%a: !t, %b: !t) -> (!t, !t, !t) {
  %zero = arith.constant 0.0 : f32
  %e0 = tensor.empty() : !t
  %z0 = linalg.fill ins(%zero : f32) outs(%e0 : !t) -> !t
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%z0 : !t) -> !t
  %e1 = tensor.empty() : !t
  %z1 = linalg.fill ins(%zero : f32) outs(%e1 : !t) -> !t
  %1 = linalg.matmul ins(%a, %b : !t, !t) outs(%z1 : !t) -> !t
  %e2 = tensor.empty() : !t
  %z2 = linalg.fill ins(%zero : f32) outs(%e2 : !t) -> !t
  %2 = linalg.matmul ins(%b, %a : !t, !t) outs(%z2 : !t) -> !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

// CHECK-LABEL: @only_what_dominates
// CHECK: arith.addi
// CHECK: scf.if
// CHECK-NEXT: arith.muli
// CHECK: else
// CHECK-NEXT: arith.muli
// CHECK: }
// CHECK-NEXT: arith.muli
func.func @only_what_dominates(%x: i32, %c: i1) -> (i32, i32) {
  %sum = arith.addi %x, %x : i32
  %0 = scf.if %c -> i32 {
    %again = arith.addi %x, %x : i32
    %product = arith.muli %again, %x : i32
    scf.yield %product : i32
  } else {
    %product = arith.muli %sum, %x : i32
    scf.yield %product : i32
  }
  %product = arith.muli %sum, %x : i32
  return %0, %product : i32, i32
}

// -----

// CHECK-LABEL: @different_things_stay
// CHECK: arith.constant 0.0
// CHECK: arith.constant -0.0
// CHECK-COUNT-2: util.optimization_barrier
func.func @different_things_stay(%x: f32) -> (f32, f32, f32, f32) {
  %0 = arith.constant 0.0 : f32
  %1 = arith.constant -0.0 : f32
  %2 = util.optimization_barrier %x : f32
  %3 = util.optimization_barrier %x : f32
  return %0, %1, %2, %3 : f32, f32, f32, f32
}

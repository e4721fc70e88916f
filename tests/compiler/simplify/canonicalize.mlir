// CHECK-LABEL: @scalar_folds
// CHECK-DAG: arith.constant -3 : i32
// CHECK-DAG: arith.constant -2 : i32
// CHECK-NOT: divsi
func.func @scalar_folds() -> (i32, i32) {
  %a = arith.constant -9 : i32
  %b = arith.constant 4 : i32
  %floor = arith.floordivsi %a, %b : i32
  %truncated = arith.divsi %a, %b : i32
  return %floor, %truncated : i32, i32
}

// -----

// Adding +0 turns -0 into +0, and multiplying by 0 keeps a NaN, so those two stay.
// CHECK-LABEL: @only_exact_identities
// CHECK-NOT: arith.divf
// CHECK: arith.addf %arg0
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: return
func.func @only_exact_identities(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %zero = arith.constant 0.0 : f32
  %minus_zero = arith.constant -0.0 : f32
  %0 = arith.mulf %one, %x : f32
  %1 = arith.divf %0, %one : f32
  %2 = arith.addf %1, %minus_zero : f32
  %3 = arith.subf %2, %zero : f32
  %4 = arith.addf %3, %zero : f32
  %5 = arith.mulf %4, %zero : f32
  return %5 : f32
}

// -----

// CHECK-LABEL: @casts_that_lose_nothing
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.extf
// CHECK-NEXT: return %arg0,
func.func @casts_that_lose_nothing(%h: f16, %x: f32) -> (f16, f32) {
  %0 = arith.extf %h : f16 to f32
  %1 = arith.truncf %0 : f32 to f16
  %2 = arith.truncf %x : f32 to f16
  %3 = arith.extf %2 : f16 to f32
  return %1, %3 : f16, f32
}

// -----

// CHECK-LABEL: @sizes_through_ops
// CHECK-NOT: tensor.concat
// CHECK-NOT: cf.assert
// CHECK: tensor.dim %arg0
func.func @sizes_through_ops(%x: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %twice = tensor.concat dim(0) %x, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %long = tensor.dim %twice, %c0 : tensor<?xf32>
  %short = tensor.dim %x, %c0 : tensor<?xf32>
  %fits = arith.cmpi sle, %short, %long : index
  cf.assert %fits, "too short"
  return %long : index
}

// -----

// CHECK-LABEL: @views_of_everything
// CHECK-NEXT: return %arg0
func.func @views_of_everything(%x: tensor<2x6xf32>, %none: tensor<0x6xf32>) -> tensor<2x6xf32> {
  %zero = arith.constant 0.0 : f32
  %0 = "tsm.reshape"(%x) : (tensor<2x6xf32>) -> tensor<12xf32>
  %1 = "tsm.reshape"(%0) : (tensor<12xf32>) -> tensor<2x6xf32>
  %2 = tensor.extract_slice %1[0, 0] [2, 6] [1, 1] : tensor<2x6xf32> to tensor<2x6xf32>
  %3 = tensor.pad %2 low[0, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x6xf32> to tensor<2x6xf32>
  %4 = tensor.concat dim(0) %none, %3 : (tensor<0x6xf32>, tensor<2x6xf32>) -> tensor<2x6xf32>
  %5 = tensor.cast %4 : tensor<2x6xf32> to tensor<?x6xf32>
  %6 = tensor.cast %5 : tensor<?x6xf32> to tensor<2x6xf32>
  return %6 : tensor<2x6xf32>
}

// -----

// CHECK-LABEL: @slice_of_concat
// CHECK-NEXT: tensor.extract_slice %arg1[1] [2] [2]
// CHECK: tensor.concat
func.func @slice_of_concat(%a: tensor<3xf32>, %b: tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %first = tensor.concat dim(0) %a, %b : (tensor<3xf32>, tensor<4xf32>) -> tensor<7xf32>
  %within = tensor.extract_slice %first[4] [2] [2] : tensor<7xf32> to tensor<2xf32>
  %second = tensor.concat dim(0) %a, %b : (tensor<3xf32>, tensor<4xf32>) -> tensor<7xf32>
  %across = tensor.extract_slice %second[2] [2] [1] : tensor<7xf32> to tensor<2xf32>
  return %within, %across : tensor<2xf32>, tensor<2xf32>
}

// -----

#same = affine_map<(i, j) -> (i, j)>
#swap = affine_map<(i, j) -> (j, i)>
// CHECK-LABEL: @two_transposes
// CHECK-NEXT: return %arg0
func.func @two_transposes(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %e0 = tensor.empty() : tensor<3x2xf32>
  %0 = linalg.generic {indexing_maps = [#swap, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<2x3xf32>) outs(%e0 : tensor<3x2xf32>) {
  ^bb0(%a: f32, %o: f32):
    linalg.yield %a : f32
  } -> tensor<3x2xf32>
  %e1 = tensor.empty() : tensor<2x3xf32>
  %1 = linalg.generic {indexing_maps = [#same, #swap], iterator_types = ["parallel", "parallel"]}
      ins(%0 : tensor<3x2xf32>) outs(%e1 : tensor<2x3xf32>) {
  ^bb0(%a: f32, %o: f32):
    linalg.yield %a : f32
  } -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// -----

#same = affine_map<(i) -> (i)>
// CHECK-LABEL: @select_on_a_splat_mask
// CHECK-NEXT: return %arg0
func.func @select_on_a_splat_mask(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %mask = arith.constant dense<true> : tensor<4xi1>
  %0 = linalg.generic {indexing_maps = [#same, #same, #same, #same], iterator_types = ["parallel"]}
      ins(%mask, %x, %y : tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) outs(%y : tensor<4xf32>) {
  ^bb0(%m: i1, %a: f32, %b: f32, %o: f32):
    %chosen = arith.select %m, %a, %b : f32
    linalg.yield %chosen : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// The window is never read, but nothing else says how long the second loop is.
// CHECK-LABEL: @window_stays
// CHECK: ins(%arg0, %{{.*}} : tensor<6xf32>, tensor<3xf32>)
func.func @window_stays(%x: tensor<6xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %window = tensor.empty() : tensor<3xf32>
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i, k) -> (i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x, %window : tensor<6xf32>, tensor<3xf32>) outs(%start : tensor<4xf32>) {
  ^bb0(%a: f32, %unread: f32, %top: f32):
    %higher = arith.maximumf %a, %top : f32
    linalg.yield %higher : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#same = affine_map<(i) -> (i)>
// CHECK-LABEL: @unused_result
// CHECK-NOT: math.exp
// CHECK: math.sin
func.func @unused_result(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0:2 = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%x, %x : tensor<4xf32>, tensor<4xf32>) {
  ^bb0(%a: f32, %o0: f32, %o1: f32):
    %exp = math.exp %a : f32
    %sin = math.sin %a : f32
    linalg.yield %exp, %sin : f32, f32
  } -> (tensor<4xf32>, tensor<4xf32>)
  return %0#1 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @known_control
// CHECK-NOT: scf.if
// CHECK: scf.for {{.*}} -> (i32)
// CHECK-NOT: scf.for
func.func @known_control(%x: i32, %n: index) -> (i32, i32, i32) {
  %true = arith.constant true
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %square = scf.if %true -> i32 {
    %product = arith.muli %x, %x : i32
    scf.yield %product : i32
  } else {
    scf.yield %x : i32
  }
  %0:2 = scf.for %i = %c0 to %n step %c1 iter_args(%fixed = %x, %sum = %square) -> (i32, i32) {
    %next = arith.addi %sum, %fixed : i32
    scf.yield %fixed, %next : i32, i32
  }
  %once = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x) -> i32 {
    %next = arith.addi %a, %a : i32
    scf.yield %next : i32
  }
  return %0#0, %0#1, %once : i32, i32, i32
}

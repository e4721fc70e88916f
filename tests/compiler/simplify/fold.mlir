// CHECK-LABEL: @arithmetic
// CHECK: arith.constant dense<[2, 6, 12]>
// CHECK-NOT: linalg.generic
func.func @arithmetic() -> tensor<3xi32> {
  %a = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %square = arith.muli %a, %a : tensor<3xi32>
  %sum = arith.addi %square, %a : tensor<3xi32>
  return %sum : tensor<3xi32>
}

// -----

// CHECK-LABEL: @barrier
// CHECK: util.optimization_barrier
// CHECK: linalg.generic
func.func @barrier() -> tensor<3xi32> {
  %a = util.unfoldable_constant dense<[1, 2, 3]> : tensor<3xi32>
  %square = arith.muli %a, %a : tensor<3xi32>
  return %square : tensor<3xi32>
}

// -----

// The broadcast is not stored, but what is made of it can be.
// CHECK-LABEL: @broadcast
// CHECK-DAG: arith.constant dense<[1, 2]>
// CHECK-DAG: arith.constant dense<[5000, 10000]>
// CHECK-NOT: arith.constant dense
func.func @broadcast() -> (tensor<5000x2xi32>, tensor<2xi32>) {
  %row = arith.constant dense<[1, 2]> : tensor<2xi32>
  %zeros = arith.constant dense<0> : tensor<2xi32>
  %empty = tensor.empty() : tensor<5000x2xi32>
  %rows = linalg.broadcast ins(%row : tensor<2xi32>) outs(%empty : tensor<5000x2xi32>) dimensions = [0]
  %sums = linalg.reduce { arith.addi } ins(%rows : tensor<5000x2xi32>) outs(%zeros : tensor<2xi32>) dimensions = [0]
  return %rows, %sums : tensor<5000x2xi32>, tensor<2xi32>
}

// -----

// CHECK-LABEL: @uniform_result
// CHECK: linalg.fill
// CHECK-NOT: linalg.generic
func.func @uniform_result() -> tensor<3xi1> {
  %a = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %b = arith.constant dense<[4, 5, 6]> : tensor<3xi32>
  %less = arith.cmpi slt, %a, %b : tensor<3xi32>
  return %less : tensor<3xi1>
}

// -----

// CHECK-LABEL: @scales_for_each_column
// CHECK: arith.constant dense<{{\[\[}}2.0{{.*}}, 1.0{{.*}}], [6.0{{.*}}, 2.0{{.*}}]]>
// CHECK: arith.mulf
// CHECK-NOT: arith.{{mulf|divf|subf}}
// CHECK: math.tanh
#same = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>
!t = tensor<?x2xf32>
func.func @scales_for_each_column(%x: !t) -> !t {
  %weights = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %mean = arith.constant dense<[0.25, -1.0]> : tensor<2xf32>
  %deviation = arith.constant dense<[0.5, 2.0]> : tensor<2xf32>
  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%x : !t) -> !t
  %product = linalg.matmul ins(%x, %weights : !t, tensor<2x2xf32>) outs(%zeros : !t) -> !t
  %normal = linalg.generic {indexing_maps = [#same, #column, #column, #same], iterator_types = ["parallel", "parallel"]}
      ins(%product, %mean, %deviation : !t, tensor<2xf32>, tensor<2xf32>) outs(%x : !t) {
  ^bb0(%p: f32, %m: f32, %d: f32, %o: f32):
    %centred = arith.subf %p, %m : f32
    %scaled = arith.divf %centred, %d : f32
    linalg.yield %scaled : f32
  } -> !t
  %result = math.tanh %normal : !t
  return %result : !t
}

// -----

// The weights are the same for every row, so they cannot carry a scale for each.
// CHECK-LABEL: @scales_for_each_row
// CHECK-COUNT-2: arith.mulf
!t = tensor<2x2xf32>
func.func @scales_for_each_row(%x: !t) -> !t {
  %weights = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %scales = arith.constant dense<[[2.0, 2.0], [3.0, 3.0]]> : !t
  %zeros = arith.constant dense<0.0> : !t
  %product = linalg.matmul ins(%x, %weights : !t, !t) outs(%zeros : !t) -> !t
  %scaled = arith.mulf %product, %scales : !t
  return %scaled : !t
}

// -----

// CHECK-LABEL: @depthwise_convolution
// CHECK-COUNT-1: arith.mulf
// CHECK-NOT: arith.{{mulf|subf}}
#same = affine_map<(c, i) -> (c, i)>
!t = tensor<2x4xf32>
func.func @depthwise_convolution(%x: tensor<2x5xf32>) -> !t {
  %weights = arith.constant dense<[[[1.0, 2.0]], [[3.0, 4.0]]]> : tensor<2x1x2xf32>
  %scale = arith.constant dense<[0.5, -3.0]> : tensor<2xf32>
  %zeros = arith.constant dense<0.0> : !t
  %sums = linalg.generic {
      indexing_maps = [affine_map<(c, i, k) -> (c, i + k)>, affine_map<(c, i, k) -> (c, 0, k)>, affine_map<(c, i, k) -> (c, i)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %weights : tensor<2x5xf32>, tensor<2x1x2xf32>) outs(%zeros : !t) {
  ^bb0(%a: f32, %w: f32, %sum: f32):
    %product = arith.mulf %a, %w : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> !t
  %result = linalg.generic {indexing_maps = [#same, affine_map<(c, i) -> (c)>, #same], iterator_types = ["parallel", "parallel"]}
      ins(%sums, %scale : !t, tensor<2xf32>) outs(%zeros : !t) {
  ^bb0(%sum: f32, %s: f32, %o: f32):
    %flipped = arith.subf %s, %sum : f32
    %scaled = arith.mulf %flipped, %s : f32
    linalg.yield %scaled : f32
  } -> !t
  return %result : !t
}

#rows = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
  iterator_types = ["parallel", "reduction"]
}
func.func @generic(%t: tensor<4x?xf32>, %zero: f32) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %0 = linalg.generic #rows ins(%t : tensor<4x?xf32>) outs(%init : tensor<4xf32>) attrs = {test.tag} {
  ^bb0(%x: f32, %sum: f32):
    %j = linalg.index 1 : index
    %next = arith.addf %sum, %x : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @structured(%a: tensor<2x3xf32>, %b: tensor<3x2xf32>, %v: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = linalg.transpose ins(%b : tensor<3x2xf32>) outs(%a : tensor<2x3xf32>) permutation = [1, 0]
  %1 = linalg.map { arith.subf } ins(%0, %a : tensor<2x3xf32>, tensor<2x3xf32>) outs(%a : tensor<2x3xf32>)
  %2 = linalg.map ins(%1 : tensor<2x3xf32>) outs(%a : tensor<2x3xf32>) (%x: f32, %out: f32) {
    %square = arith.mulf %x, %x : f32
    linalg.yield %square : f32
  }
  %3 = linalg.reduce { arith.subf } ins(%2 : tensor<2x3xf32>) outs(%v : tensor<3xf32>) dimensions = [0]
  %4 = linalg.broadcast ins(%3 : tensor<3xf32>) outs(%a : tensor<2x3xf32>) dimensions = [0]
  %5 = linalg.softmax dimension(1) ins(%4 : tensor<2x3xf32>) outs(%a : tensor<2x3xf32>) -> tensor<2x3xf32>
  %6 = linalg.elementwise <div> ins(%5, %a : tensor<2x3xf32>, tensor<2x3xf32>) outs(%a : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %6 : tensor<2x3xf32>
}

// -----

func.func @products(%a: tensor<3x2xi8>, %b: tensor<3x4xi8>, %c: tensor<2x4xi32>, %m: memref<4x4xf32>) -> tensor<2x4xi32> {
  %0 = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      {cast = #linalg.type_fn<cast_unsigned>}
      ins(%a, %b : tensor<3x2xi8>, tensor<3x4xi8>) outs(%c : tensor<2x4xi32>) -> tensor<2x4xi32>
  linalg.matmul ins(%m, %m : memref<4x4xf32>, memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  return %0 : tensor<2x4xi32>
}

// -----

func.func @windows(%x: tensor<1x7x7x2xf32>, %w: tensor<3x3x2x4xf32>, %y: tensor<1x3x3x4xf32>) -> tensor<1x3x3x4xf32> {
  %0 = linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}
      ins(%x, %w : tensor<1x7x7x2xf32>, tensor<3x3x2x4xf32>) outs(%y : tensor<1x3x3x4xf32>) -> tensor<1x3x3x4xf32>
  return %0 : tensor<1x3x3x4xf32>
}

// -----

func.func @tiles(%t: tensor<5x6xf32>, %p: tensor<2x?x?x3xf32>, %n: index, %zero: f32) -> tensor<5x6xf32> {
  %0 = linalg.pack %t padding_value(%zero : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
      inner_tiles = [%n, 3] into %p : tensor<5x6xf32> -> tensor<2x?x?x3xf32>
  %1 = linalg.unpack %0 outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
      inner_tiles = [%n, 3] into %t : tensor<2x?x?x3xf32> -> tensor<5x6xf32>
  return %1 : tensor<5x6xf32>
}

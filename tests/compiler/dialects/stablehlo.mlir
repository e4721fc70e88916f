sdy.mesh @mesh = <["x"=1]>
func.func private @twice(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %0 = stablehlo.add %x, %x : tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}
func.func @elementwise(%x: tensor<4x6xf32>, %p: tensor<i1>) {
  %0 = stablehlo.constant dense<[1, 255]> : tensor<2xui8>
  %2 = stablehlo.convert %0 : (tensor<2xui8>) -> tensor<2xf32>
  %3 = stablehlo.compare LT, %x, %x, TOTALORDER : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xi1>
  %4 = stablehlo.compare NE, %p, %p : (tensor<i1>, tensor<i1>) -> tensor<i1>
  %5 = stablehlo.select %p, %x, %x : tensor<i1>, tensor<4x6xf32>
  %6 = stablehlo.clamp %x, %x, %x : tensor<4x6xf32>
  %7 = stablehlo.reduce_precision %x, format = e5m10 : tensor<4x6xf32>
  %8 = stablehlo.bitcast_convert %x : (tensor<4x6xf32>) -> tensor<4x6xf32>
  %9 = stablehlo.complex %x, %x : tensor<4x6xcomplex<f32>>
  %10 = stablehlo.fft %9, type = FFT, length = [6] : (tensor<4x6xcomplex<f32>>) -> tensor<4x6xcomplex<f32>>
  %11 = chlo.erf %x : tensor<4x6xf32> -> tensor<4x6xf32>
  %12 = chlo.zeta %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x6xf32>
  %13 = chlo.broadcast_add %x, %x : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  %14:2 = chlo.top_k(%x, k = 2) : tensor<4x6xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
  %15 = sdy.sharding_constraint %x <@mesh, [{"x"}, {}]> : tensor<4x6xf32>
  return
}
func.func @shapes(%x: tensor<4x6xf32>, %z: tensor<f32>, %i: tensor<i32>, %n: tensor<2xi32>) {
  %0 = stablehlo.iota dim = 1 : tensor<2x3xi32>
  %1 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<2xi32>) -> tensor<?x?xi32>
  %2 = stablehlo.concatenate %x, %x, dim = 0 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %3 = stablehlo.reshape %x : (tensor<4x6xf32>) -> tensor<24xf32>
  %4 = stablehlo.broadcast %z, sizes = [2] : (tensor<f32>) -> tensor<2xf32>
  %5 = stablehlo.dynamic_broadcast_in_dim %z, %n, dims = [] : (tensor<f32>, tensor<2xi32>) -> tensor<?x?xf32>
  %6 = stablehlo.transpose %x, dims = [1, 0] : (tensor<4x6xf32>) -> tensor<6x4xf32>
  %7 = stablehlo.reverse %x, dims = [1] : tensor<4x6xf32>
  %8 = stablehlo.pad %x, %z, low = [1, -1], high = [0, 2], interior = [1, 0] : (tensor<4x6xf32>, tensor<f32>) -> tensor<8x7xf32>
  %9 = stablehlo.slice %x [1:3, 0:6:2] : (tensor<4x6xf32>) -> tensor<2x3xf32>
  %10 = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (tensor<4x6xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
  %11 = "stablehlo.gather"(%x, %n) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 6>}> : (tensor<4x6xf32>, tensor<2xi32>) -> tensor<2x6xf32>
  return
}
func.func @products(%x: tensor<2x3x3xf32>, %a: tensor<3x3xf32>) {
  %0 = stablehlo.dot %a, %a, precision = [HIGH, HIGH] : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %1 = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x3x3xf32>, tensor<2x3x3xf32>) -> tensor<2x3x3xf32>
  %2 = stablehlo.convolution(%x, %x) dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0], window = {stride = [2], pad = [[1, 0]], lhs_dilate = [2], rhs_dilate = [1], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x3x3xf32>, tensor<2x3x3xf32>) -> tensor<2x3x3xf32>
  %3 = stablehlo.cholesky %a, lower = true : tensor<3x3xf32>
  %4 = stablehlo.einsum %a, %a, config = "ab,bc->ac" : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  return
}
func.func @regions(%x: tensor<4x6xf32>, %z: tensor<f32>, %p: tensor<i1>, %s: tensor<2xui64>) {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [1] : (tensor<4x6xf32>, tensor<f32>) -> tensor<4xf32>
  %1:2 = stablehlo.reduce(%x init: %z), (%x init: %z) across dimensions = [0] : (tensor<4x6xf32>, tensor<4x6xf32>, tensor<f32>, tensor<f32>) -> (tensor<6xf32>, tensor<6xf32>)
   reducer(%a: tensor<f32>, %c: tensor<f32>) (%b: tensor<f32>, %d: tensor<f32>) {
    stablehlo.return %c, %b : tensor<f32>, tensor<f32>
  }
  %2:2 = stablehlo.while(%a = %p, %b = %z) : tensor<i1>, tensor<f32> cond {
    stablehlo.return %a : tensor<i1>
  } do {
    stablehlo.return %p, %b : tensor<i1>, tensor<f32>
  }
  %3 = stablehlo.composite "my.twice" %x {decomposition = @twice} : (tensor<4x6xf32>) -> tensor<4x6xf32>
  stablehlo.custom_call @shape_assertion(%p) {has_side_effect = true} : (tensor<i1>) -> ()
  %4:2 = stablehlo.optimization_barrier %p, %z : tensor<i1>, tensor<f32>
  %5 = stablehlo.tuple %p, %z : tuple<tensor<i1>, tensor<f32>>
  %6 = stablehlo.get_tuple_element %5[1] : (tuple<tensor<i1>, tensor<f32>>) -> tensor<f32>
  %7:2 = stablehlo.rng_bit_generator %s, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<4xui32>)
  return
}

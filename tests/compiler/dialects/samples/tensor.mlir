func.func @making(%x: f32, %n: index) -> (tensor<?x2xf32>, tensor<2xf32>, tensor<?xf32>, tensor<?xindex>) {
  %0 = tensor.empty(%n) : tensor<?x2xf32>
  %1 = tensor.from_elements %x, %x : tensor<2xf32>
  %2 = tensor.splat %x[%n] : tensor<?xf32>
  %3 = tensor.generate %n {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<?xindex>
  return %0, %1, %2, %3 : tensor<?x2xf32>, tensor<2xf32>, tensor<?xf32>, tensor<?xindex>
}

// -----

func.func @slices(%t: tensor<4x6xf32>, %i: index) -> (tensor<?x9xf32>, tensor<8x6xf32>) {
  %x = tensor.extract %t[%i, %i] : tensor<4x6xf32>
  %0 = tensor.extract_slice %t[%i, 1] [1, 3] [1, 2] : tensor<4x6xf32> to tensor<3xf32>
  %1 = tensor.insert_slice %0 into %t[0, %i] [3, 1] [1, 1] : tensor<3xf32> into tensor<4x6xf32>
  %2 = tensor.pad %1 nofold low[%i, 1] high[0, 2] {
  ^bb0(%r: index, %c: index):
    tensor.yield %x : f32
  } : tensor<4x6xf32> to tensor<?x9xf32>
  %3 = tensor.concat dim(0) %t, %1 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  return %2, %3 : tensor<?x9xf32>, tensor<8x6xf32>
}

// -----

func.func @shapes(%t: tensor<?x6xf32>, %shape: tensor<1xi64>) -> (tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %t, %c0 : tensor<?x6xf32>
  %0 = tensor.expand_shape %t [[0], [1, 2]] output_shape [%n, 2, 3] : tensor<?x6xf32> into tensor<?x2x3xf32>
  %1 = tensor.collapse_shape %0 [[0, 1], [2]] : tensor<?x2x3xf32> into tensor<?x3xf32>
  %2 = tensor.cast %1 : tensor<?x3xf32> to tensor<?x?xf32>
  %3 = tensor.reshape %2(%shape) : (tensor<?x?xf32>, tensor<1xi64>) -> tensor<?xf32>
  %4 = tensor.bitcast %3 : tensor<?xf32> to tensor<?xi32>
  %rank = tensor.rank %4 : tensor<?xi32>
  return %3, %rank : tensor<?xf32>, index
}

// -----

func.func @seams(%t: tensor<?xf32, "blocked">, %m: memref<?xf32, 1>, %n: index) -> tensor<?xf32> {
  %0 = bufferization.alloc_tensor(%n) <{memory_space = 1 : i64}> : tensor<?xf32>
  %1 = bufferization.alloc_tensor() copy(%0) : tensor<?xf32>
  %2 = bufferization.to_tensor %m restrict writable : memref<?xf32, 1> to tensor<?xf32>
  %3 = bufferization.to_buffer %1 read_only : tensor<?xf32> to memref<?xf32, 1>
  %4 = bufferization.materialize_in_destination %1 in %2 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  bufferization.materialize_in_destination %4 in writable %m : (tensor<?xf32>, memref<?xf32, 1>) -> ()
  %5 = builtin.unrealized_conversion_cast %t : tensor<?xf32, "blocked"> to tensor<?xf32>
  return %5 : tensor<?xf32>
}

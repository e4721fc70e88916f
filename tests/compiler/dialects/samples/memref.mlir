!view = memref<2x?xf32, strided<[6, 1], offset: ?>>
memref.global "private" constant @table : memref<2xi32> = dense<[1, 2]> alignment = 64
memref.global @scratch : memref<4xf32> = uninitialized
func.func @buffers(%n: index, %shape: memref<1xindex>) {
  %c0 = arith.constant 0 : index
  %table = memref.get_global @table : memref<2xi32>
  %a = memref.alloc(%n) alignment = 16 : memref<?x6xf32>
  %b = memref.alloca() : memref<2x3xf32>
  %rows = memref.dim %a, %c0 : memref<?x6xf32>
  %rank = memref.rank %a : memref<?x6xf32>
  %0 = memref.subview %a[%n, 0] [2, %n] [1, 1] : memref<?x6xf32> to !view
  memref.copy %0, %b : !view to memref<2x3xf32>
  %x = memref.load %0[%c0, %n] : !view
  memref.store %x, %b[%c0, %c0] : memref<2x3xf32>
  memref.prefetch %b[%c0, %n], read, locality<3>, data : memref<2x3xf32>
  %1 = memref.cast %b : memref<2x3xf32> to memref<?x3xf32>
  %2 = memref.collapse_shape %b [[0, 1]] : memref<2x3xf32> into memref<6xf32>
  %3 = memref.expand_shape %2 [[0, 1]] output_shape [3, 2] : memref<6xf32> into memref<3x2xf32>
  %4 = memref.reshape %3(%shape) : (memref<3x2xf32>, memref<1xindex>) -> memref<6xf32>
  %5 = memref.reinterpret_cast %a to offset: [%n], sizes: [2, %n], strides: [6, 1] : memref<?x6xf32> to !view
  %6 = memref.memory_space_cast %4 : memref<6xf32> to memref<6xf32, 3>
  memref.dealloc %a : memref<?x6xf32>
  return
}

// -----

func.func @vectors(%m: memref<?xf32>, %i: index, %k: vector<4xi1>, %at: vector<4xi32>) -> f32 {
  %0 = vector.load %m[%i] : memref<?xf32>, vector<4xf32>
  %x = vector.extract %0[1] : f32 from vector<4xf32>
  %1 = vector.broadcast %x : f32 to vector<4xf32>
  %2 = vector.shuffle %0, %1 [7, 0, 1, 4] : vector<4xf32>, vector<4xf32>
  vector.store %2, %m[%i] : memref<?xf32>, vector<4xf32>
  %3 = vector.maskedload %m[%i], %k, %2 : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %m[%i], %k, %3 : memref<?xf32>, vector<4xi1>, vector<4xf32>
  %4 = vector.gather %m[%i] [%at], %k, %3 : memref<?xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.scatter %m[%i] [%at], %k, %4 : memref<?xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  %sum = vector.reduction <add>, %4, %x : vector<4xf32> into f32
  return %sum : f32
}

// -----

func.func @transfers(%t: tensor<8x8xf32>, %i: index, %x: f32, %k: vector<[4]xi1>) -> tensor<8x8xf32> {
  %0 = vector.transfer_read %t[%i, %i], %x, %k {permutation_map = affine_map<(r, c) -> (r)>} : tensor<8x8xf32>, vector<[4]xf32>
  %1 = vector.transfer_write %0, %t[%i, %i] {in_bounds = [true]} : vector<[4]xf32>, tensor<8x8xf32>
  %2 = vector.mask %k {
    vector.transfer_write %0, %1[%i, %i] : vector<[4]xf32>, tensor<8x8xf32>
  } : vector<[4]xi1> -> tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// -----

func.func @any_rank(%m: memref<*xf32, 1>, %t: tensor<*xi8>, %n: index) -> vector<4xi1> {
  %rank = tensor.rank %t : tensor<*xi8>
  %ranked = memref.cast %m : memref<*xf32, 1> to memref<?x3xf32, 1>
  %new = bufferization.alloc_tensor() : tensor<2xf32>
  bufferization.dealloc_tensor %new : tensor<2xf32>
  %mask = vector.create_mask %n : vector<4xi1>
  return %mask : vector<4xi1>
}

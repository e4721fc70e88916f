// Tensors made of scalars.
func.func @main(%x: i32, %n: index) -> (tensor<2x2xi32>, tensor<?xi32>, tensor<?x3xindex>, index) {
  %y = arith.addi %x, %x : i32
  %a = tensor.from_elements %x, %y, %y, %y : tensor<2x2xi32>
  %b = tensor.splat %x[%n] : tensor<?xi32>
  %c = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    %d = arith.subi %i, %j : index
    tensor.yield %d : index
  } : tensor<?x3xindex>
  %rank = tensor.rank %a : tensor<2x2xi32>
  return %a, %b, %c, %rank : tensor<2x2xi32>, tensor<?xi32>, tensor<?x3xindex>, index
}

// -----

// Padding and concatenation, of dynamic sizes.
func.func @main(%t: tensor<2x3xi32>, %x: i32, %n: index) -> tensor<?x3xi32> {
  %p = tensor.pad %t low[%n, 0] high[1, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %x : i32
  } : tensor<2x3xi32> to tensor<?x3xi32>
  %r = tensor.concat dim(0) %p, %t, %p : (tensor<?x3xi32>, tensor<2x3xi32>, tensor<?x3xi32>) -> tensor<?x3xi32>
  return %r : tensor<?x3xi32>
}

// -----

// Reshapes of slices that are contiguous, and that are not.
func.func @main(%x: i32) -> (tensor<8xi32>, tensor<8xi32>, tensor<2x2x2xi32>, tensor<2x4xi32>) {
  %t = arith.constant dense<[[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15]]> : tensor<4x4xi32>
  %rows = tensor.extract_slice %t[1, 0] [2, 4] [1, 1] : tensor<4x4xi32> to tensor<2x4xi32>
  %columns = tensor.extract_slice %t[0, 1] [4, 2] [1, 1] : tensor<4x4xi32> to tensor<4x2xi32>
  %a = tensor.collapse_shape %rows [[0, 1]] : tensor<2x4xi32> into tensor<8xi32>
  %b = tensor.collapse_shape %columns [[0, 1]] : tensor<4x2xi32> into tensor<8xi32>
  %c = tensor.expand_shape %columns [[0, 1], [2]] output_shape [2, 2, 2] : tensor<4x2xi32> into tensor<2x2x2xi32>
  %shape = arith.constant dense<[2, 4]> : tensor<2xi64>
  %d = tensor.reshape %columns(%shape) : (tensor<4x2xi32>, tensor<2xi64>) -> tensor<2x4xi32>
  return %a, %b, %c, %d : tensor<8xi32>, tensor<8xi32>, tensor<2x2x2xi32>, tensor<2x4xi32>
}

// -----

// Softmax, pack and unpack, each onto a tensor that is still needed.
func.func @main(%t: tensor<4xf32>, %u: tensor<2x2xf32>) -> (tensor<4xf32>, tensor<2x2xf32>, tensor<4xf32>, tensor<4xf32>) {
  %s = linalg.softmax dimension(0) ins(%t : tensor<4xf32>) outs(%t : tensor<4xf32>) -> tensor<4xf32>
  %p = linalg.pack %s inner_dims_pos = [0] inner_tiles = [2] into %u : tensor<4xf32> -> tensor<2x2xf32>
  %r = linalg.unpack %u inner_dims_pos = [0] inner_tiles = [2] into %t : tensor<2x2xf32> -> tensor<4xf32>
  return %s, %p, %r, %t : tensor<4xf32>, tensor<2x2xf32>, tensor<4xf32>, tensor<4xf32>
}

// -----

// Elementwise access shares a buffer; a transposed one cannot.
func.func @main(%t: tensor<2x2xi32>) -> tensor<2x2xi32> {
  %a = linalg.map { arith.addi } ins(%t, %t : tensor<2x2xi32>, tensor<2x2xi32>) outs(%t : tensor<2x2xi32>)
  %b = linalg.transpose ins(%a : tensor<2x2xi32>) outs(%a : tensor<2x2xi32>) permutation = [1, 0]
  return %b : tensor<2x2xi32>
}

// -----

// A gather from the tensor that is being written.
func.func @main(%t: tensor<4xi32>) -> tensor<4xi32> {
  %c3 = arith.constant 3 : index
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%t : tensor<4xi32>) {
  ^bb0(%old: i32):
    %i = linalg.index 0 : index
    %j = arith.subi %c3, %i : index
    %x = tensor.extract %t[%j] : tensor<4xi32>
    linalg.yield %x : i32
  } -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// Disjoint slices, at offsets that are known only relative to each other.
func.func @main(%t: tensor<8xi32>, %u: tensor<2xi32>, %i: index) -> (tensor<2xi32>, tensor<8xi32>) {
  %j = affine.apply affine_map<(i) -> (i + 2)>(%i)
  %a = tensor.extract_slice %t[%i] [2] [1] : tensor<8xi32> to tensor<2xi32>
  %b = tensor.insert_slice %u into %t[%j] [2] [1] : tensor<2xi32> into tensor<8xi32>
  return %a, %b : tensor<2xi32>, tensor<8xi32>
}

// -----

// Vector transfers, of which one overlaps a later read and one does not.
func.func @main(%t: tensor<8xi32>, %x: i32) -> (tensor<8xi32>, tensor<8xi32>, tensor<8xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %v = vector.transfer_read %t[%c4], %x : tensor<8xi32>, vector<2xi32>
  %a = vector.transfer_write %v, %t[%c1] : vector<2xi32>, tensor<8xi32>
  %b = vector.transfer_write %v, %a[%c4] : vector<2xi32>, tensor<8xi32>
  %w = vector.transfer_read %a[%c0], %x : tensor<8xi32>, vector<2xi32>
  %c = vector.transfer_write %w, %t[%c4] : vector<2xi32>, tensor<8xi32>
  return %b, %c, %t : tensor<8xi32>, tensor<8xi32>, tensor<8xi32>
}

// -----

// A switch whose cases exclude each other.
func.func @main(%t: tensor<4xi32>, %x: i32, %n: index) -> tensor<4xi32> {
  %r = scf.index_switch %n -> tensor<4xi32>
  case 2 {
    %a = tensor.insert %x into %t[%n] : tensor<4xi32>
    scf.yield %a : tensor<4xi32>
  }
  default {
    scf.yield %t : tensor<4xi32>
  }
  return %r : tensor<4xi32>
}

// -----

// One branch names a block twice, with buffers of different layouts.
func.func @main(%t: tensor<4xi32>, %c: i1) -> tensor<2xi32> {
  %a = tensor.extract_slice %t[1] [2] [2] : tensor<4xi32> to tensor<2xi32>
  %b = arith.constant dense<[5, 6]> : tensor<2xi32>
  cf.cond_br %c, ^join(%a : tensor<2xi32>), ^join(%b : tensor<2xi32>)
^join(%r: tensor<2xi32>):
  return %r : tensor<2xi32>
}

// -----

// A loop that carries an ever shorter view.
func.func @main(%x: i32, %n: index) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %all = tensor.from_elements %x, %x, %x, %x : tensor<4xi32>
  %init = tensor.cast %all : tensor<4xi32> to tensor<?xi32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %init) -> (tensor<?xi32>) {
    %size = tensor.dim %t, %c0 : tensor<?xi32>
    %less = arith.subi %size, %c1 : index
    %tail = tensor.extract_slice %t[1] [%less] [1] : tensor<?xi32> to tensor<?xi32>
    %y = arith.index_cast %i : index to i32
    %next = tensor.insert %y into %tail[%c1] : tensor<?xi32>
    scf.yield %next : tensor<?xi32>
  }
  return %r : tensor<?xi32>
}

// -----

// A gather reads what was there before a write, and then the buffer is freed.
func.func @gather(%x: f32, %i: index, %at: vector<4xi32>, %v: vector<4xf32>) -> vector<4xf32> {
  %new = bufferization.alloc_tensor() : tensor<8xf32>
  %t = linalg.fill ins(%x : f32) outs(%new : tensor<8xf32>) -> tensor<8xf32>
  %later = tensor.insert %x into %t[%i] : tensor<8xf32>
  %mask = vector.create_mask %i : vector<4xi1>
  %r = vector.gather %t[%i] [%at], %mask, %v
      : tensor<8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  bufferization.dealloc_tensor %t : tensor<8xf32>
  return %r : vector<4xf32>
}

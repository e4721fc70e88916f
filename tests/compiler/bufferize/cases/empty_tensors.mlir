// Each case says how many empty tensors are left in it.

// A fill that is bound for a slice. LEFT: 0
func.func @main(%t: tensor<8xi32>, %x: i32) -> tensor<8xi32> {
  %e = tensor.empty() : tensor<4xi32>
  %f = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  %r = tensor.insert_slice %f into %t[2] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// A chain of two ops, a dropped axis, and an offset that is computed later. LEFT: 0
func.func @main(%t: tensor<2x4xi32>, %x: i32) -> tensor<2x4xi32> {
  %c0 = arith.constant 0 : index
  %e = tensor.empty() : tensor<4xi32>
  %f = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  %y = arith.addi %x, %x : i32
  %g = tensor.insert %y into %f[%c0] : tensor<4xi32>
  %c1 = arith.constant 1 : index
  %row = arith.addi %c0, %c1 : index
  %r = tensor.insert_slice %g into %t[%row, 0] [1, 4] [1, 1] : tensor<4xi32> into tensor<2x4xi32>
  return %r : tensor<2x4xi32>
}

// -----

// A concatenation whose parts are made first, from one empty tensor. LEFT: 1
func.func @main(%x: i32) -> tensor<8xi32> {
  %e = tensor.empty() : tensor<4xi32>
  %y = arith.addi %x, %x : i32
  %a = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  %b = linalg.fill ins(%y : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  %whole = tensor.empty() : tensor<8xi32>
  %p = tensor.insert_slice %a into %whole[0] [4] [1] : tensor<4xi32> into tensor<8xi32>
  %q = tensor.insert_slice %b into %p[4] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %q : tensor<8xi32>
}

// -----

// A concatenation that is itself inserted. LEFT: 0
func.func @main(%t: tensor<8xi32>, %x: i32) -> tensor<8xi32> {
  %y = arith.addi %x, %x : i32
  %e0 = tensor.empty() : tensor<2xi32>
  %a = linalg.fill ins(%x : i32) outs(%e0 : tensor<2xi32>) -> tensor<2xi32>
  %e1 = tensor.empty() : tensor<2xi32>
  %b = linalg.fill ins(%y : i32) outs(%e1 : tensor<2xi32>) -> tensor<2xi32>
  %pair = tensor.empty() : tensor<4xi32>
  %p = tensor.insert_slice %a into %pair[0] [2] [1] : tensor<2xi32> into tensor<4xi32>
  %q = tensor.insert_slice %b into %p[2] [2] [1] : tensor<2xi32> into tensor<4xi32>
  %r = tensor.insert_slice %q into %t[3] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// Through a cast. LEFT: 0
func.func @main(%t: tensor<8xi32>, %x: i32) -> tensor<8xi32> {
  %c4 = arith.constant 4 : index
  %e = tensor.empty(%c4) : tensor<?xi32>
  %f = linalg.fill ins(%x : i32) outs(%e : tensor<?xi32>) -> tensor<?xi32>
  %s = tensor.cast %f : tensor<?xi32> to tensor<4xi32>
  %r = tensor.insert_slice %s into %t[0] [4] [2] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// Not through a reshape. LEFT: 1
func.func @main(%t: tensor<8xi32>, %x: i32) -> tensor<8xi32> {
  %e = tensor.empty() : tensor<2x2xi32>
  %f = linalg.fill ins(%x : i32) outs(%e : tensor<2x2xi32>) -> tensor<2x2xi32>
  %s = tensor.collapse_shape %f [[0, 1]] : tensor<2x2xi32> into tensor<4xi32>
  %r = tensor.insert_slice %s into %t[0] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// Not where the offset depends on the contents. LEFT: 1
func.func @main(%t: tensor<8xi32>) -> tensor<8xi32> {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %e = tensor.empty() : tensor<4xi32>
  %f = linalg.fill ins(%one : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  %x = tensor.extract %f[%c0] : tensor<4xi32>
  %at = arith.index_cast %x : i32 to index
  %r = tensor.insert_slice %f into %t[%at] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// Through a loop that fills it. LEFT: 0
func.func @main(%t: tensor<8xi32>) -> tensor<8xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %e = tensor.empty() : tensor<4xi32>
  %f = scf.for %i = %c0 to %c4 step %c1 iter_args(%part = %e) -> (tensor<4xi32>) {
    %x = arith.index_cast %i : index to i32
    %next = tensor.insert %x into %part[%i] : tensor<4xi32>
    scf.yield %next : tensor<4xi32>
  }
  %r = tensor.insert_slice %f into %t[4] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// In both branches. LEFT: 0
func.func @main(%t: tensor<8xi32>, %x: i32, %c: i1) -> tensor<8xi32> {
  %f = scf.if %c -> tensor<4xi32> {
    %e = tensor.empty() : tensor<4xi32>
    %a = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
    scf.yield %a : tensor<4xi32>
  } else {
    %e = tensor.empty() : tensor<4xi32>
    %y = arith.addi %x, %x : i32
    %b = linalg.fill ins(%y : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
    scf.yield %b : tensor<4xi32>
  }
  %r = tensor.insert_slice %f into %t[0] [4] [1] : tensor<4xi32> into tensor<8xi32>
  return %r : tensor<8xi32>
}

// -----

// In a parallel loop. LEFT: 0
func.func @main(%t: tensor<8xi32>, %x: i32) -> tensor<8xi32> {
  %r = scf.forall (%i) = (0) to (8) step (4) shared_outs(%out = %t) -> (tensor<8xi32>) {
    %e = tensor.empty() : tensor<4xi32>
    %f = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %f into %out[%i] [4] [1] : tensor<4xi32> into tensor<8xi32>
    }
  }
  return %r : tensor<8xi32>
}

// -----

// Into a stated destination. LEFT: 0
func.func @main(%t: tensor<4xi32>, %x: i32) -> tensor<4xi32> {
  %e = tensor.empty() : tensor<4xi32>
  %f = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  %r = bufferization.materialize_in_destination %f in %t : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// Into a buffer. LEFT: 0
func.func @into_buffer(%m: memref<4xi32>, %x: i32) {
  %e = tensor.empty() : tensor<4xi32>
  %f = linalg.fill ins(%x : i32) outs(%e : tensor<4xi32>) -> tensor<4xi32>
  bufferization.materialize_in_destination %f in restrict writable %m : (tensor<4xi32>, memref<4xi32>) -> ()
  return
}

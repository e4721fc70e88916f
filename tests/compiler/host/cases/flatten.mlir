// A subview of a reshape of a subview is one cast of the argument.
// CHECK-LABEL: func.func @composed_views(%arg0
// CHECK-NOT: memref.subview
// CHECK: %[[FROM:.+]] = memref.reinterpret_cast %arg0 to offset: [17], sizes: [2, 2], strides: [4, 2]
// CHECK: tsm.dispatch
// CHECK-SAME: %[[FROM]]
// CHECK-NOT: memref.copy
func.func @composed_views(%x: memref<4x16xf32>) -> memref<2x2xf32> {
  %row = memref.subview %x[1, 0] [1, 16] [1, 1] : memref<4x16xf32> to memref<16xf32, strided<[1], offset: 16>>
  %square = "tsm.reshape"(%row) : (memref<16xf32, strided<[1], offset: 16>>) -> memref<4x4xf32, strided<[4, 1], offset: 16>>
  %part = memref.subview %square[0, 1] [2, 2] [1, 2] : memref<4x4xf32, strided<[4, 1], offset: 16>> to memref<2x2xf32, strided<[4, 2], offset: 17>>
  %y = memref.alloc() : memref<2x2xf32>
  memref.copy %part, %y : memref<2x2xf32, strided<[4, 2], offset: 17>> to memref<2x2xf32>
  return %y : memref<2x2xf32>
}

// -----

// A reshaped allocation is returned as it is, and a copy of a view onto itself is dropped.
// CHECK-LABEL: func.func @no_needless_copies
// CHECK: tsm.dispatch
// CHECK-NOT: tsm.dispatch
// CHECK-NOT: memref.alloc
// CHECK: return
func.func @no_needless_copies(%x: memref<4x16xf32>) -> memref<64xf32> {
  %y = memref.alloc() : memref<4x16xf32>
  memref.copy %x, %y : memref<4x16xf32> to memref<4x16xf32>
  %a = memref.subview %y[0, 0] [2, 16] [1, 1] : memref<4x16xf32> to memref<2x16xf32, strided<[16, 1]>>
  %b = memref.subview %y[0, 0] [2, 16] [1, 1] : memref<4x16xf32> to memref<2x16xf32, strided<[16, 1]>>
  memref.copy %a, %b : memref<2x16xf32, strided<[16, 1]>> to memref<2x16xf32, strided<[16, 1]>>
  %flat = "tsm.reshape"(%y) : (memref<4x16xf32>) -> memref<64xf32>
  return %flat : memref<64xf32>
}

// -----

// A buffer that a loop updates in place is no longer carried, so it is returned without a copy.
// CHECK-LABEL: func.func @in_place_loop
// CHECK: memref.alloc
// CHECK-NOT: iter_args
// CHECK-NOT: memref.alloc
// CHECK: return
func.func @in_place_loop(%x: memref<4x16xf32>) -> memref<4x16xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = memref.alloc() : memref<4x16xf32>
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %y) -> memref<4x16xf32> {
    memref.copy %x, %a : memref<4x16xf32> to memref<4x16xf32>
    scf.yield %a : memref<4x16xf32>
  }
  return %r : memref<4x16xf32>
}

// -----

// A carried view brings its dynamic offset and size along.
// CHECK-LABEL: func.func @carried_view
// CHECK: scf.if %{{.+}} -> (memref<?xf32, strided<[1], offset: ?>>, index, index)
func.func @carried_view(%x: memref<4x16xf32>) -> memref<?xf32, strided<[1], offset: ?>> {
  %true = arith.constant true
  %a = memref.subview %x[1, 0] [1, 16] [1, 1] : memref<4x16xf32> to memref<16xf32, strided<[1], offset: 16>>
  %b = memref.subview %x[2, 0] [1, 3] [1, 1] : memref<4x16xf32> to memref<3xf32, strided<[1], offset: 32>>
  %c = memref.cast %a : memref<16xf32, strided<[1], offset: 16>> to memref<?xf32, strided<[1], offset: ?>>
  %d = memref.cast %b : memref<3xf32, strided<[1], offset: 32>> to memref<?xf32, strided<[1], offset: ?>>
  %r = arith.select %true, %d, %c : memref<?xf32, strided<[1], offset: ?>>
  return %r : memref<?xf32, strided<[1], offset: ?>>
}

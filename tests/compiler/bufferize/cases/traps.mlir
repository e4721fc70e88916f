// Programs that need a copy which a simpler analysis would leave out.

// An argument is written in a later block, and then read.
func.func @main(%t: tensor<4xi32>, %x: i32) -> (tensor<4xi32>, tensor<4xi32>) {
  cf.br ^next
^next:
  %w = linalg.fill ins(%x : i32) outs(%t : tensor<4xi32>) -> tensor<4xi32>
  return %w, %t : tensor<4xi32>, tensor<4xi32>
}

// -----

// A callee returns a constant, and its caller writes to that.
func.func private @table() -> tensor<4xi32> {
  %k = arith.constant dense<1> : tensor<4xi32>
  return %k : tensor<4xi32>
}
func.func @main(%x: i32, %i: index) -> (tensor<4xi32>, tensor<4xi32>) {
  %a = call @table() : () -> tensor<4xi32>
  %w = tensor.insert %x into %a[%i] : tensor<4xi32>
  %b = call @table() : () -> tensor<4xi32>
  return %w, %b : tensor<4xi32>, tensor<4xi32>
}

// -----

// A callee returns one buffer twice.
func.func private @twice(%x: i32) -> (tensor<4xi32>, tensor<4xi32>) {
  %t = tensor.splat %x : tensor<4xi32>
  return %t, %t : tensor<4xi32>, tensor<4xi32>
}
func.func @main(%x: i32, %i: index) -> (tensor<4xi32>, tensor<4xi32>) {
  %a, %b = call @twice(%x) : (i32) -> (tensor<4xi32>, tensor<4xi32>)
  %zero = arith.constant 0 : i32
  %w = tensor.insert %zero into %a[%i] : tensor<4xi32>
  return %w, %b : tensor<4xi32>, tensor<4xi32>
}

// -----

// A callee may return its undefined argument, but returns something else.
func.func private @choose(%scratch: tensor<4xi32>, %x: i32, %c: i1) -> tensor<4xi32> {
  %t = tensor.splat %x : tensor<4xi32>
  %r = arith.select %c, %t, %scratch : tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func @main(%x: i32, %i: index) -> (tensor<4xi32>, tensor<4xi32>) {
  %e = tensor.empty() : tensor<4xi32>
  %true = arith.constant true
  %a = call @choose(%e, %x, %true) : (tensor<4xi32>, i32, i1) -> tensor<4xi32>
  %zero = arith.constant 0 : i32
  %w = tensor.insert %zero into %a[%i] : tensor<4xi32>
  return %w, %a : tensor<4xi32>, tensor<4xi32>
}

// -----

// A loop carries one scratch tensor twice, and nothing uses its results.
func.func @main(%x: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %e = tensor.empty() : tensor<4xi32>
  %r:3 = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %e, %b = %e, %s = %zero) -> (tensor<4xi32>, tensor<4xi32>, i32) {
    %p = linalg.fill ins(%x : i32) outs(%a : tensor<4xi32>) -> tensor<4xi32>
    %q = linalg.fill ins(%zero : i32) outs(%b : tensor<4xi32>) -> tensor<4xi32>
    %y = tensor.extract %p[%i] : tensor<4xi32>
    scf.yield %p, %q, %y : tensor<4xi32>, tensor<4xi32>, i32
  }
  return %r#2 : i32
}

// -----

// A loop yields one new tensor in two slots, and a constant in a third.
func.func @main(%t: tensor<4xi32> {bufferization.writable = false}, %x: i32, %n: index)
    -> (tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %b = %t, %c = %t) -> (tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) {
    %new = tensor.splat %x : tensor<4xi32>
    %k = arith.constant dense<1> : tensor<4xi32>
    scf.yield %new, %new, %k : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
  }
  %zero = arith.constant 0 : i32
  %p = tensor.insert %zero into %r#0[%c0] : tensor<4xi32>
  %q = tensor.insert %zero into %r#2[%c0] : tensor<4xi32>
  return %p, %r#1, %q : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
}

// -----

// The body of a while loop yields a read-only input, which the condition then updates.
func.func @main(%t: tensor<4xi32>, %fixed: tensor<4xi32> {bufferization.writable = false}, %x: i32, %n: index) -> tensor<4xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.while (%a = %t, %i = %c0) : (tensor<4xi32>, index) -> (tensor<4xi32>, index) {
    %w = tensor.insert %x into %a[%i] : tensor<4xi32>
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %w, %i : tensor<4xi32>, index
  } do {
  ^bb0(%b: tensor<4xi32>, %j: index):
    %next = arith.addi %j, %c1 : index
    scf.yield %fixed, %next : tensor<4xi32>, index
  }
  return %r#0 : tensor<4xi32>
}

// -----

// A parallel loop swaps parts of its two outputs.
func.func @main(%s: tensor<4xi32>, %t: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
  %r:2 = scf.forall (%i) in (4) shared_outs(%a = %s, %b = %t) -> (tensor<4xi32>, tensor<4xi32>) {
    %p = tensor.extract_slice %a[%i] [1] [1] : tensor<4xi32> to tensor<1xi32>
    %q = tensor.extract_slice %b[%i] [1] [1] : tensor<4xi32> to tensor<1xi32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %p into %b[%i] [1] [1] : tensor<1xi32> into tensor<4xi32>
      tensor.parallel_insert_slice %q into %a[%i] [1] [1] : tensor<1xi32> into tensor<4xi32>
    }
  }
  return %r#0, %r#1 : tensor<4xi32>, tensor<4xi32>
}

// -----

// An op writes only the diagonal, so the rest has to be copied.
func.func @main(%t: tensor<2x2xi32> {bufferization.writable = false}, %d: tensor<2xi32>) -> tensor<2x2xi32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]}
      ins(%d : tensor<2xi32>) outs(%t : tensor<2x2xi32>) {
  ^bb0(%x: i32, %old: i32):
    linalg.yield %x : i32
  } -> tensor<2x2xi32>
  return %r : tensor<2x2xi32>
}

// -----

// A global keeps its value when the stored tensor is written afterwards.
util.global private mutable @kept : tensor<4xi32>
func.func @main(%t: tensor<4xi32>, %x: i32, %i: index) -> (tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) {
  util.global.store %t, @kept : tensor<4xi32>
  %w = linalg.fill ins(%x : i32) outs(%t : tensor<4xi32>) -> tensor<4xi32>
  %a = util.global.load @kept : tensor<4xi32>
  %v = tensor.insert %x into %a[%i] : tensor<4xi32>
  %b = util.global.load @kept : tensor<4xi32>
  return %w, %v, %b : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>
}

// -----

// Slices are disjoint in each iteration, but the next one reads what this one wrote.
func.func @main(%t: tensor<4xi32>, %u: tensor<1xi32>, %n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%last = %zero) -> (i32) {
    %j = arith.addi %i, %c1 : index
    %a = tensor.extract_slice %t[%i] [1] [1] : tensor<4xi32> to tensor<1xi32>
    %b = tensor.insert_slice %u into %t[%j] [1] [1] : tensor<1xi32> into tensor<4xi32>
    %x = tensor.extract %a[%c0] : tensor<1xi32>
    scf.yield %x : i32
  }
  return %r : i32
}

// -----

// Each iteration updates another part of a tensor from outside the loop.
func.func @main(%t: tensor<4xi32>, %x: i32, %n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%last = %x) -> (i32) {
    %a = tensor.extract_slice %t[%i] [1] [1] : tensor<4xi32> to tensor<1xi32>
    %f = linalg.fill ins(%x : i32) outs(%a : tensor<1xi32>) -> tensor<1xi32>
    %b = tensor.insert_slice %f into %t[%i] [1] [1] : tensor<1xi32> into tensor<4xi32>
    %first = tensor.extract %b[%c0] : tensor<4xi32>
    scf.yield %first : i32
  }
  return %r : i32
}

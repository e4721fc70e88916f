// A callee that only reads leaves its argument to later readers.
func.func private @peek(%t: tensor<4xi32>) -> i32 {
  %c0 = arith.constant 0 : index
  %x = tensor.extract %t[%c0] : tensor<4xi32>
  return %x : i32
}
func.func @main(%t: tensor<4xi32>) -> (i32, tensor<4xi32>) {
  %x = call @peek(%t) : (tensor<4xi32>) -> i32
  return %x, %t : i32, tensor<4xi32>
}

// -----

// Of two calls that update one tensor, only the last can do so in place.
func.func @main(%t: tensor<4xi32>, %x: i32) -> (tensor<4xi32>, tensor<4xi32>) {
  %a = call @poke(%t, %x) : (tensor<4xi32>, i32) -> tensor<4xi32>
  %b = call @poke(%t, %x) : (tensor<4xi32>, i32) -> tensor<4xi32>
  return %a, %b : tensor<4xi32>, tensor<4xi32>
}
func.func private @poke(%t: tensor<4xi32>, %x: i32) -> tensor<4xi32> {
  %c0 = arith.constant 0 : index
  %r = tensor.insert %x into %t[%c0] : tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// A write two calls deep reaches a constant.
func.func private @inner(%t: tensor<4xi32>, %x: i32) -> tensor<4xi32> {
  %r = linalg.fill ins(%x : i32) outs(%t : tensor<4xi32>) -> tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func private @outer(%t: tensor<4xi32>, %x: i32) -> tensor<4xi32> {
  %r = call @inner(%t, %x) : (tensor<4xi32>, i32) -> tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func @main(%x: i32) -> tensor<4xi32> {
  %k = arith.constant dense<1> : tensor<4xi32>
  %r = call @outer(%k, %x) : (tensor<4xi32>, i32) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// A result that is a view of the argument.
func.func private @half(%t: tensor<4xi32>) -> tensor<2xi32> {
  %r = tensor.extract_slice %t[2] [2] [1] : tensor<4xi32> to tensor<2xi32>
  return %r : tensor<2xi32>
}
func.func @main(%t: tensor<4xi32>, %x: i32) -> (tensor<2xi32>, tensor<4xi32>) {
  %c0 = arith.constant 0 : index
  %h = call @half(%t) : (tensor<4xi32>) -> tensor<2xi32>
  %w = tensor.insert %x into %h[%c0] : tensor<2xi32>
  return %w, %t : tensor<2xi32>, tensor<4xi32>
}

// -----

// One tensor as two arguments, of which the callee writes one and then reads the other.
func.func private @both(%a: tensor<4xi32>, %b: tensor<4xi32>, %x: i32) -> (tensor<4xi32>, i32) {
  %c0 = arith.constant 0 : index
  %w = tensor.insert %x into %a[%c0] : tensor<4xi32>
  %y = tensor.extract %b[%c0] : tensor<4xi32>
  return %w, %y : tensor<4xi32>, i32
}
func.func @main(%t: tensor<4xi32>, %x: i32) -> (tensor<4xi32>, i32) {
  %w, %y = call @both(%t, %t, %x) : (tensor<4xi32>, tensor<4xi32>, i32) -> (tensor<4xi32>, i32)
  return %w, %y : tensor<4xi32>, i32
}

// -----

// A callee that swaps its arguments.
func.func private @swap(%a: tensor<4xi32>, %b: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
  return %b, %a : tensor<4xi32>, tensor<4xi32>
}
func.func @main(%a: tensor<4xi32> {bufferization.writable = false}, %b: tensor<4xi32>, %x: i32)
    -> (tensor<4xi32>, tensor<4xi32>) {
  %p, %q = call @swap(%a, %b) : (tensor<4xi32>, tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>)
  %c0 = arith.constant 0 : index
  %r = tensor.insert %x into %p[%c0] : tensor<4xi32>
  %s = tensor.insert %x into %q[%c0] : tensor<4xi32>
  return %r, %s : tensor<4xi32>, tensor<4xi32>
}

// -----

// A call in a loop, on the carried tensor and on one from outside.
func.func private @bump(%t: tensor<4xi32>, %i: index) -> tensor<4xi32> {
  %x = tensor.extract %t[%i] : tensor<4xi32>
  %y = arith.addi %x, %x : i32
  %r = tensor.insert %y into %t[%i] : tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func @main(%a: tensor<4xi32>, %b: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %k = arith.constant dense<0> : tensor<4xi32>
  %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %a, %u = %k) -> (tensor<4xi32>, tensor<4xi32>) {
    %carried = func.call @bump(%t, %i) : (tensor<4xi32>, index) -> tensor<4xi32>
    %outside = func.call @bump(%b, %i) : (tensor<4xi32>, index) -> tensor<4xi32>
    scf.yield %carried, %outside : tensor<4xi32>, tensor<4xi32>
  }
  return %r#0, %r#1 : tensor<4xi32>, tensor<4xi32>
}

// -----

// A call on a slice that goes back to where it came from.
func.func private @clear(%t: tensor<2xi32>, %x: i32) -> tensor<2xi32> {
  %r = linalg.fill ins(%x : i32) outs(%t : tensor<2xi32>) -> tensor<2xi32>
  return %r : tensor<2xi32>
}
func.func @main(%t: tensor<4xi32>, %x: i32) -> tensor<4xi32> {
  %s = tensor.extract_slice %t[1] [2] [1] : tensor<4xi32> to tensor<2xi32>
  %c = call @clear(%s, %x) : (tensor<2xi32>, i32) -> tensor<2xi32>
  %r = tensor.insert_slice %c into %t[1] [2] [1] : tensor<2xi32> into tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// A function that calls itself.
func.func private @count(%t: tensor<4xi32>, %n: index) -> tensor<4xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %more = arith.cmpi sgt, %n, %c0 : index
  %r = scf.if %more -> tensor<4xi32> {
    %m = arith.subi %n, %c1 : index
    %deeper = func.call @count(%t, %m) : (tensor<4xi32>, index) -> tensor<4xi32>
    %x = tensor.extract %t[%m] : tensor<4xi32>
    %w = tensor.insert %x into %deeper[%n] : tensor<4xi32>
    scf.yield %w : tensor<4xi32>
  } else {
    scf.yield %t : tensor<4xi32>
  }
  return %r : tensor<4xi32>
}
func.func @main(%t: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
  %c3 = arith.constant 3 : index
  %r = call @count(%t, %c3) : (tensor<4xi32>, index) -> tensor<4xi32>
  return %r, %t : tensor<4xi32>, tensor<4xi32>
}

// -----

// Two functions that call each other, with several returns.
func.func private @even(%t: tensor<4xi32>, %n: index, %x: i32) -> tensor<4xi32> {
  %c0 = arith.constant 0 : index
  %done = arith.cmpi eq, %n, %c0 : index
  cf.cond_br %done, ^stop, ^go
^stop:
  return %t : tensor<4xi32>
^go:
  %r = call @odd(%t, %n, %x) : (tensor<4xi32>, index, i32) -> tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func private @odd(%t: tensor<4xi32>, %n: index, %x: i32) -> tensor<4xi32> {
  %c1 = arith.constant 1 : index
  %m = arith.subi %n, %c1 : index
  %w = tensor.insert %x into %t[%n] : tensor<4xi32>
  %r = call @even(%w, %m, %x) : (tensor<4xi32>, index, i32) -> tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func @main(%t: tensor<4xi32> {bufferization.writable = false}, %x: i32) -> tensor<4xi32> {
  %c3 = arith.constant 3 : index
  %r = call @odd(%t, %c3, %x) : (tensor<4xi32>, index, i32) -> tensor<4xi32>
  return %r : tensor<4xi32>
}

// -----

// Declarations: one may do anything, and the other says what it does.
func.func private @anything(tensor<4xi32>)
func.func private @reader(tensor<4xi32> {bufferization.access = "read"})
func.func @declared(%t: tensor<4xi32>) -> tensor<4xi32> {
  call @anything(%t) : (tensor<4xi32>) -> ()
  call @reader(%t) : (tensor<4xi32>) -> ()
  return %t : tensor<4xi32>
}

// -----

// Tensors of unknown rank come in, and go out to a function that prints them.
func.func private @show(tensor<*xf32> {bufferization.access = "read"})
func.func @any_rank(%a: tensor<*xf32>, %t: tensor<8xf32>, %x: f32) -> (tensor<*xf32>, index) {
  %c1 = arith.constant 1 : index
  %part = tensor.extract_slice %t[1] [3] [2] : tensor<8xf32> to tensor<3xf32>
  %shown = tensor.cast %part : tensor<3xf32> to tensor<*xf32>
  %new = tensor.insert %x into %t[%c1] : tensor<8xf32>
  call @show(%shown) : (tensor<*xf32>) -> ()
  %matrix = tensor.cast %a : tensor<*xf32> to tensor<?x?xf32>
  %set = tensor.insert %x into %matrix[%c1, %c1] : tensor<?x?xf32>
  %r = tensor.cast %set : tensor<?x?xf32> to tensor<*xf32>
  %size = tensor.dim %a, %c1 : tensor<*xf32>
  return %r, %size : tensor<*xf32>, index
}

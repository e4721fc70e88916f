// Each iteration must start from the same filled vector.
func.func @loop_overwrites_an_outer_value(%x: tensor<4xf32>) -> tensor<3x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %one = arith.constant 1.0 : f32
  %empty = tensor.empty() : tensor<4xf32>
  %filled = linalg.fill ins(%one : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %rows = tensor.empty() : tensor<3x4xf32>
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%acc = %rows) -> tensor<3x4xf32> {
    %sum = linalg.add ins(%x, %filled : tensor<4xf32>, tensor<4xf32>) outs(%filled : tensor<4xf32>) -> tensor<4xf32>
    %next = tensor.insert_slice %sum into %acc[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<3x4xf32>
    scf.yield %next : tensor<3x4xf32>
  }
  return %r : tensor<3x4xf32>
}

// -----

// A running maximum, and the sum of its increases.
func.func @old_value_read_after_the_new(%x: tensor<?x4xf32>, %first: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%old = %first, %sum = %first) -> (tensor<4xf32>, tensor<4xf32>) {
    %row = tensor.extract_slice %x[%i, 0] [1, 4] [1, 1] : tensor<?x4xf32> to tensor<4xf32>
    %new = arith.maximumf %old, %row : tensor<4xf32>
    %rise = arith.subf %new, %old : tensor<4xf32>
    %next = arith.addf %sum, %rise : tensor<4xf32>
    scf.yield %new, %next : tensor<4xf32>, tensor<4xf32>
  }
  return %r#0, %r#1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// The two slots start as one tensor, and then part.
func.func @one_value_forwarded_twice(%x: tensor<?xf32>, %trips: index) -> (tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = arith.addf %x, %x : tensor<?xf32>
  %r:3 = scf.while (%i = %c0, %a = %y, %b = %y) : (index, tensor<?xf32>, tensor<?xf32>) -> (index, tensor<?xf32>, tensor<?xf32>) {
    %go = arith.cmpi slt, %i, %trips : index
    scf.condition(%go) %i, %a, %b : index, tensor<?xf32>, tensor<?xf32>
  } do {
  ^bb0(%i: index, %a: tensor<?xf32>, %b: tensor<?xf32>):
    %j = arith.addi %i, %c1 : index
    %p = arith.addf %a, %x : tensor<?xf32>
    %q = arith.subf %b, %x : tensor<?xf32>
    scf.yield %j, %p, %q : index, tensor<?xf32>, tensor<?xf32>
  }
  return %r#1, %r#2 : tensor<?xf32>, tensor<?xf32>
}

// -----

func.func @swapped_slots(%x: tensor<?xf32>, %y: tensor<?xf32>, %trips: index) -> (tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %x, %b = %y) -> (tensor<?xf32>, tensor<?xf32>) {
    %twice = arith.addf %a, %a : tensor<?xf32>
    scf.yield %b, %twice : tensor<?xf32>, tensor<?xf32>
  }
  return %r#0, %r#1 : tensor<?xf32>, tensor<?xf32>
}

// -----

func.func @growing_tensor(%x: tensor<?xf32>, %trips: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %x) -> tensor<?xf32> {
    %negated = arith.negf %a : tensor<?xf32>
    %longer = tensor.concat dim(0) %negated, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %longer : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// -----

// The carried value is a view with a changing offset and stride.
func.func @carried_slice(%x: tensor<?xf32>, %trips: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = arith.addf %x, %x : tensor<?xf32>
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %y) -> tensor<?xf32> {
    %n = tensor.dim %a, %c0 : tensor<?xf32>
    %half = arith.divui %n, %c2 : index
    %from = arith.minui %n, %c1 : index
    %odd = tensor.extract_slice %a[%from] [%half] [2] : tensor<?xf32> to tensor<?xf32>
    scf.yield %odd : tensor<?xf32>
  }
  %negated = arith.negf %r : tensor<?xf32>
  return %negated : tensor<?xf32>
}

// -----

func.func @condition_from_the_device(%x: tensor<2xi32>) -> (tensor<2xi32>, i32) {
  %c0 = arith.constant 0 : index
  %limit = arith.constant 100 : i32
  %step = arith.constant dense<[7, -3]> : tensor<2xi32>
  %r:2 = scf.while (%a = %x) : (tensor<2xi32>) -> (tensor<2xi32>, i32) {
    %first = tensor.extract %a[%c0] : tensor<2xi32>
    %go = arith.cmpi slt, %first, %limit : i32
    scf.condition(%go) %a, %first : tensor<2xi32>, i32
  } do {
  ^bb0(%a: tensor<2xi32>, %unused: i32):
    %next = arith.addi %a, %step : tensor<2xi32>
    scf.yield %next : tensor<2xi32>
  }
  return %r#0, %r#1 : tensor<2xi32>, i32
}

// -----

func.func @branches_of_unlike_sizes(%x: tensor<?xf32>, %flag: i1) -> tensor<?xf32> {
  %table = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %r = scf.if %flag -> tensor<?xf32> {
    %square = arith.mulf %x, %x : tensor<?xf32>
    scf.yield %square : tensor<?xf32>
  } else {
    %loose = tensor.cast %table : tensor<3xf32> to tensor<?xf32>
    scf.yield %loose : tensor<?xf32>
  }
  %negated = arith.negf %r : tensor<?xf32>
  return %negated : tensor<?xf32>
}

// -----

func.func @selected_tensor(%x: tensor<?xf32>, %y: tensor<?xf32>, %flag: i1) -> tensor<?xf32> {
  %chosen = arith.select %flag, %x, %y : tensor<?xf32>
  return %chosen : tensor<?xf32>
}

// -----

func.func @host_write_between_launches(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %a = arith.addf %x, %x : tensor<3xf32>
  %before = arith.mulf %a, %a : tensor<3xf32>
  %first = tensor.extract %a[%c0] : tensor<3xf32>
  %b = tensor.insert %first into %a[%c2] : tensor<3xf32>
  %after = arith.mulf %b, %b : tensor<3xf32>
  return %before, %after : tensor<3xf32>, tensor<3xf32>
}

// -----

func.func @shape_from_data(%x: tensor<1xi32>, %value: f32) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %square = arith.muli %x, %x : tensor<1xi32>
  %count = tensor.extract %square[%c0] : tensor<1xi32>
  %n = arith.index_cast %count : i32 to index
  %empty = tensor.empty(%n) : tensor<?xf32>
  %filled = linalg.fill ins(%value : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  return %filled : tensor<?xf32>
}

// -----

// The entry point calls itself, with a buffer live across the call.
func.func @recursion(%x: tensor<?xf32>, %depth: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %depth, %c0 : index
  %r = scf.if %done -> tensor<?xf32> {
    scf.yield %x : tensor<?xf32>
  } else {
    %less = arith.subi %depth, %c1 : index
    %twice = arith.addf %x, %x : tensor<?xf32>
    %inner = func.call @recursion(%twice, %less) : (tensor<?xf32>, index) -> tensor<?xf32>
    %sum = arith.addf %inner, %twice : tensor<?xf32>
    scf.yield %sum : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// -----

func.func @unstructured_loop(%x: tensor<?xf32>, %trips: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  cf.br ^head(%c0, %x : index, tensor<?xf32>)
^done(%result: tensor<?xf32>):
  %negated = arith.negf %result : tensor<?xf32>
  return %negated : tensor<?xf32>
^head(%i: index, %a: tensor<?xf32>):
  %go = arith.cmpi slt, %i, %trips : index
  cf.cond_br %go, ^body, ^done(%a : tensor<?xf32>)
^body:
  %j = arith.addi %i, %c1 : index
  %next = arith.addf %a, %x : tensor<?xf32>
  cf.br ^head(%j, %next : index, tensor<?xf32>)
}

// -----

func.func @switch(%x: tensor<?xf32>, %case: index) -> tensor<?xf32> {
  %r = scf.index_switch %case -> tensor<?xf32>
  case 0 {
    scf.yield %x : tensor<?xf32>
  }
  case 3 {
    %negated = arith.negf %x : tensor<?xf32>
    scf.yield %negated : tensor<?xf32>
  }
  default {
    %square = arith.mulf %x, %x : tensor<?xf32>
    scf.yield %square : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// -----

// One tensor twice, an input, a constant and a slice.
func.func @outputs_that_share_or_lack_a_buffer(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<2xf32>, tensor<2xf32>) {
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = arith.addf %x, %x : tensor<4xf32>
  %part = tensor.extract_slice %y[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %y, %y, %x, %table, %part : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<2xf32>, tensor<2xf32>
}

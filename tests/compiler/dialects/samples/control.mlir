module @library attributes {test.flag} {
  func.func private @external(tensor<4xf32> {bufferization.access = "read"}, i1) -> f32
  func.func @"an entry"(%t: tensor<4xf32> {tensmith.name = "x"}, %c: i1)
      -> (f32 {tensmith.name = "y"}, i1) attributes {test.count = 2 : i32} {
    %0 = call @external(%t, %c) : (tensor<4xf32>, i1) -> f32
    cf.assert %c, "c must hold"
    return %0, %c : f32, i1
  }
}

// -----

func.func @branches(%t: tensor<4xf32>, %c: i1, %n: i32) -> tensor<4xf32> {
  cf.br ^define
^use(%u: tensor<4xf32>):
  %written = tensor.insert %one into %u[%zero] : tensor<4xf32>
  cf.switch %n : i32, [default: ^exit(%t : tensor<4xf32>), -1: ^define, 7: ^exit(%written : tensor<4xf32>)]
^define:
  %one = arith.constant 1.0 : f32
  %zero = arith.constant 0 : index
  cf.cond_br %c, ^use(%t : tensor<4xf32>), ^exit(%t : tensor<4xf32>)
^exit(%r: tensor<4xf32>):
  return %r : tensor<4xf32>
}

// -----

func.func @loops(%t: tensor<?xf32>, %n: index, %k: i32, %c: i1, %x: f32) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %j = %k to %k step %k : i32 {
    scf.if %c {
      vector.print %j : i32
    }
  }
  %filled = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %t) -> (tensor<?xf32>) {
    %next = scf.if %c -> (tensor<?xf32>) {
      %0 = tensor.insert %x into %acc[%i] : tensor<?xf32>
      scf.yield %0 : tensor<?xf32>
    } else {
      scf.yield %acc : tensor<?xf32>
    }
    scf.yield %next : tensor<?xf32>
  } {test.unroll}
  %r:2 = scf.while (%i = %c0, %a = %filled) : (index, tensor<?xf32>) -> (index, tensor<?xf32>) {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i, %a : index, tensor<?xf32>
  } do {
  ^bb0(%i: index, %a: tensor<?xf32>):
    %j = arith.addi %i, %c1 : index
    scf.yield %j, %a : index, tensor<?xf32>
  }
  return %r#1 : tensor<?xf32>
}

// -----

func.func @regions(%t: tensor<8x8xf32>, %row: tensor<8xf32>, %n: index) -> tensor<8x8xf32> {
  %0 = scf.forall (%i) in (8) shared_outs(%out = %t) -> (tensor<8x8xf32>) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %out[%i, 0] [1, 8] [1, 1] : tensor<8xf32> into tensor<8x8xf32>
    }
  }
  scf.forall (%i, %j) = (1, %n) to (%n, 9) step (2, 1) {
  }
  %1 = scf.execute_region -> tensor<8x8xf32> {
    cf.br ^next
  ^next:
    scf.yield %0 : tensor<8x8xf32>
  }
  %2 = scf.index_switch %n -> tensor<8x8xf32>
  case 3 {
    scf.yield %1 : tensor<8x8xf32>
  }
  default {
    scf.yield %t : tensor<8x8xf32>
  }
  return %2 : tensor<8x8xf32>
}

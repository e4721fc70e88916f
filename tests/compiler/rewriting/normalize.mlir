// CHECK-LABEL: @named_ops
// CHECK-COUNT-3: linalg.generic
func.func @named_ops(%a: tensor<?x3xf32>, %b: tensor<2x3xf32>, %c: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %empty = tensor.empty() : tensor<3x2xf32>
  %0 = linalg.transpose ins(%b : tensor<2x3xf32>) outs(%empty : tensor<3x2xf32>) permutation = [1, 0]
  %1 = linalg.matmul ins(%a, %0 : tensor<?x3xf32>, tensor<3x2xf32>) outs(%c : tensor<?x2xf32>) -> tensor<?x2xf32>
  %2 = math.tanh %1 : tensor<?x2xf32>
  return %2 : tensor<?x2xf32>
}

// -----

// CHECK-LABEL: @calls
// CHECK-NOT: @square
// CHECK: call @factorial
// CHECK: func.func private @factorial
// CHECK-NOT: @square
func.func @calls(%x: i32) -> i32 {
  %0 = call @square(%x) : (i32) -> i32
  %1 = call @factorial(%0) : (i32) -> i32
  return %1 : i32
}
func.func private @factorial(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %done = arith.cmpi sle, %n, %one : i32
  %0 = scf.if %done -> i32 {
    scf.yield %one : i32
  } else {
    %less = arith.subi %n, %one : i32
    %rest = func.call @factorial(%less) : (i32) -> i32
    %product = arith.muli %rest, %n : i32
    scf.yield %product : i32
  }
  return %0 : i32
}
func.func private @square(%x: i32) -> i32 {
  %0 = arith.muli %x, %x : i32
  return %0 : i32
}

// -----

// CHECK-LABEL: @pack_and_unpack
// CHECK: tensor.pad
// CHECK-NOT: linalg.{{(un)?pack}}
!packed = tensor<2x3x4x2xf32>
func.func @pack_and_unpack(%x: tensor<?x7xf32>, %fill: f32) -> (!packed, tensor<?x7xf32>) {
  %empty = tensor.empty() : !packed
  %0 = linalg.pack %x padding_value(%fill : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
      inner_tiles = [4, 2] into %empty : tensor<?x7xf32> -> !packed
  %1 = linalg.unpack %0 outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2]
      into %x : !packed -> tensor<?x7xf32>
  return %0, %1 : !packed, tensor<?x7xf32>
}

// -----

// CHECK-LABEL: @reshapes
// CHECK-COUNT-3: tsm.reshape
func.func @reshapes(%x: tensor<?x4xf32>) -> tensor<?x?xf32> {
  %c3 = arith.constant 3 : index
  %shape = arith.constant dense<[2, 12]> : tensor<2xi32>
  %0 = tensor.collapse_shape %x [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  %1 = tensor.expand_shape %0 [[0, 1]] output_shape [%c3, 8] : tensor<?xf32> into tensor<?x8xf32>
  %2 = tensor.reshape %1(%shape) : (tensor<?x8xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}

// -----

// CHECK-LABEL: @made_from_indices
// CHECK: linalg.index
// CHECK: linalg.fill
// CHECK-NOT: tensor.{{generate|splat|pad}}
func.func @made_from_indices(%n: index, %x: tensor<?xindex>) -> (tensor<?x2xindex>, tensor<?xindex>, tensor<?xindex>) {
  %0 = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    %c0 = arith.constant 0 : index
    %size = tensor.dim %x, %c0 : tensor<?xindex>
    %at = affine.apply affine_map<(i, j)[n] -> ((i - 2) floordiv 2 + j mod 3 + n)>(%i, %j)[%size]
    tensor.yield %at : index
  } : tensor<?x2xindex>
  %1 = tensor.splat %n[%n] : tensor<?xindex>
  %2 = tensor.pad %x low[%n] high[2] {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<?xindex> to tensor<?xindex>
  return %0, %1, %2 : tensor<?x2xindex>, tensor<?xindex>, tensor<?xindex>
}

// -----

// CHECK-LABEL: @floats_leave_the_host
// CHECK: linalg.generic
// CHECK: arith.sitofp
// CHECK: linalg.generic
// CHECK: arith.mulf
// CHECK: tensor.extract
// CHECK-NOT: linalg.generic
// CHECK: arith.addi
func.func @floats_leave_the_host(%x: f32, %n: i32) -> (f32, i32) {
  %0 = arith.sitofp %n : i32 to f32
  %1 = arith.mulf %0, %x : f32
  %2 = arith.addi %n, %n : i32
  return %1, %2 : f32, i32
}

// -----

// CHECK-LABEL: @kept_axis
// CHECK: tsm.reshape
// CHECK-NOT: tsm.procedure
func.func @kept_axis(%x: tensor<?x5xf32>, %start: tensor<?x1xf32>) -> tensor<?x1xf32> {
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x5xf32>) outs(%start : tensor<?x1xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %next = arith.addf %a, %sum : f32
    linalg.yield %next : f32
  } -> tensor<?x1xf32>
  return %0 : tensor<?x1xf32>
}

// -----

// CHECK-LABEL: @overlapping_writes
// CHECK: tsm.procedure
// CHECK: memref.store
func.func @overlapping_writes(%x: tensor<4x3xi32>, %table: tensor<3xi32>, %start: tensor<9xi32>) -> tensor<9xi32> {
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i * 2 + k)>],
      iterator_types = ["reduction", "reduction"]}
      ins(%x : tensor<4x3xi32>) outs(%start : tensor<9xi32>) {
  ^bb0(%a: i32, %sum: i32):
    %k = linalg.index 1 : index
    %weight = tensor.extract %table[%k] : tensor<3xi32>
    %product = arith.muli %a, %weight : i32
    %next = arith.addi %product, %sum : i32
    linalg.yield %next : i32
  } -> tensor<9xi32>
  return %0 : tensor<9xi32>
}

// -----

// CHECK-LABEL: @forall
// CHECK: scf.for
// CHECK: arith.minsi
// CHECK: tensor.insert_slice
func.func @forall(%x: tensor<7xf32>, %y: tensor<7xf32>) -> tensor<7xf32> {
  %0 = scf.forall (%i) = (0) to (7) step (3) shared_outs(%shared = %y) -> tensor<7xf32> {
    %n = affine.min affine_map<(i) -> (7 - i, 3)>(%i)
    %part = tensor.extract_slice %x[%i] [%n] [1] : tensor<7xf32> to tensor<?xf32>
    %old = tensor.extract_slice %shared[%i] [%n] [1] : tensor<7xf32> to tensor<?xf32>
    %new = arith.mulf %part, %old : tensor<?xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %shared[%i] [%n] [1] : tensor<?xf32> into tensor<7xf32>
    }
  }
  return %0 : tensor<7xf32>
}

// -----

// CHECK-LABEL: @choices
// CHECK-NOT: scf.index_switch
// CHECK-COUNT-4: scf.if
!t = tensor<2xf32>
func.func @choices(%n: index, %c: i1, %a: !t, %b: !t) -> !t {
  %0 = scf.index_switch %n -> !t
  case 3 { scf.yield %a : !t }
  case 0 { scf.yield %b : !t }
  case 1 {
    %sum = arith.addf %a, %b : !t
    scf.yield %sum : !t
  }
  default {
    %product = arith.mulf %a, %b : !t
    scf.yield %product : !t
  }
  %1 = arith.select %c, %0, %a : !t
  return %1 : !t
}

// -----

// CHECK-LABEL: @blocks
// CHECK: cf.cond_br
func.func @blocks(%n: i32, %x: tensor<2xf32>) -> tensor<2xf32> {
  cf.switch %n : i32, [default: ^done(%x : tensor<2xf32>), 2: ^negate]
^negate:
  %negated = arith.negf %x : tensor<2xf32>
  cf.br ^done(%negated : tensor<2xf32>)
^done(%result: tensor<2xf32>):
  return %result : tensor<2xf32>
}

// -----

// CHECK-LABEL: @transfers
// CHECK-NOT: vector
!t = tensor<?x3xf32>
func.func @transfers(%x: !t, %y: !t, %i: index, %padding: f32, %keep: tensor<4x2xi1>) -> !t {
  %c0 = arith.constant 0 : index
  %false = arith.constant false
  %mask = vector.transfer_read %keep[%c0, %c0], %false {in_bounds = [true, true]} : tensor<4x2xi1>, vector<4x2xi1>
  %v = vector.transfer_read %x[%i, %i], %padding {permutation_map = affine_map<(i, j) -> (j, i)>} : !t, vector<4x2xf32>
  %twos = arith.constant dense<2.0> : vector<2xf32>
  %spread = vector.broadcast %twos : vector<2xf32> to vector<4x2xf32>
  %scaled = arith.mulf %v, %spread : vector<4x2xf32>
  %0 = vector.transfer_write %scaled, %y[%i, %i], %mask : vector<4x2xf32>, !t
  return %0 : !t
}

// -----

// CHECK-LABEL: @bits
// CHECK-NOT: flow.tensor
func.func @bits(%x: tensor<2x2xf32>) -> (tensor<16xi8>, tensor<2xi64>, tensor<2x2xi32>) {
  %0 = flow.tensor.bitcast %x : tensor<2x2xf32> -> tensor<16xi8>
  %1 = flow.tensor.bitcast %0 : tensor<16xi8> -> tensor<2xi64>
  %2 = tensor.bitcast %x : tensor<2x2xf32> to tensor<2x2xi32>
  return %0, %1, %2 : tensor<16xi8>, tensor<2xi64>, tensor<2x2xi32>
}

// -----

// CHECK-NOT: util.global
// CHECK-LABEL: @shorthands
// CHECK-NOT: {{util.global|extended|isnan}}
util.global private @factors = dense<[1, -2, 2147483647, 4, 5, 6]> : tensor<6xi32>
func.func @shorthands(%x: tensor<?xi32>, %y: tensor<?xf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?xi1>) {
  %factors = util.global.load @factors : tensor<6xi32>
  %any = tensor.cast %factors : tensor<6xi32> to tensor<?xi32>
  %low, %high = arith.mulsi_extended %x, %any : tensor<?xi32>
  %root = math.sqrt %y : tensor<?xf32>
  %negative = math.isnan %root : tensor<?xf32>
  return %low, %high, %negative : tensor<?xi32>, tensor<?xi32>, tensor<?xi1>
}

// -----

// CHECK-LABEL: @regions
// CHECK: scf.execute_region
// CHECK-NOT: scf.execute_region
!t = tensor<2xf32>
func.func @regions(%c: i1, %x: !t) -> !t {
  %0 = scf.execute_region -> !t {
    cf.cond_br %c, ^negate, ^keep
  ^negate:
    %negated = arith.negf %x : !t
    scf.yield %negated : !t
  ^keep:
    scf.yield %x : !t
  }
  %1 = scf.execute_region -> !t {
    %sum = arith.addf %0, %0 : !t
    scf.yield %sum : !t
  }
  return %1 : !t
}

// model.tsm beside this file was compiled from it once, with --target cpu:x86-64.
// Never compile it again: it stands for the files that users have saved.

#rows = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>

util.global private mutable @calls = 0 : i64

func.func @embed(%ids: tensor<?xi64>) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %table = arith.constant dense<[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]> : tensor<3x2xf32>
  %weights = arith.constant dense<[[1.0, -1.0], [0.5, 2.0]]> : tensor<2x2xf32>
  %n = tensor.dim %ids, %c0 : tensor<?xi64>
  %empty = tensor.empty(%n) : tensor<?x2xf32>
  %rows = linalg.generic {indexing_maps = [#rows, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<?xi64>) outs(%empty : tensor<?x2xf32>) {
  ^bb0(%id: i64, %unused: f32):
    %i = arith.index_cast %id : i64 to index
    %j = linalg.index 1 : index
    %value = tensor.extract %table[%i, %j] : tensor<3x2xf32>
    linalg.yield %value : f32
  } -> tensor<?x2xf32> loc("lookup")
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x2xf32>) -> tensor<?x2xf32>
  %result = linalg.matmul ins(%rows, %weights : tensor<?x2xf32>, tensor<2x2xf32>)
      outs(%zeros : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %result : tensor<?x2xf32>
}

func.func @square_until(%start: tensor<2xi32>, %limit: i32) -> tensor<2xi32> {
  %c0 = arith.constant 0 : index
  %result = scf.while (%x = %start) : (tensor<2xi32>) -> tensor<2xi32> {
    %first = tensor.extract %x[%c0] : tensor<2xi32>
    %below = arith.cmpi slt, %first, %limit : i32
    scf.condition(%below) %x : tensor<2xi32>
  } do {
  ^bb0(%x: tensor<2xi32>):
    %square = arith.muli %x, %x : tensor<2xi32>
    scf.yield %square : tensor<2xi32>
  }
  return %result : tensor<2xi32>
}

func.func @count() -> i64 {
  %one = arith.constant 1 : i64
  %before = util.global.load @calls : i64
  %after = arith.addi %before, %one : i64
  util.global.store %after, @calls : i64
  return %after : i64
}

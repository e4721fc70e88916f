func.func @tensors(%q: tensor<?x4xf32>, %mask: tensor<?x?xf32>, %n: index) -> tensor<?xf32> {
  %0 = tsm.attention %q, %q, %q into %q mask(%mask) {scale = 0.5 : f64, zero_nan_rows}
      : (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x?xf32>) -> tensor<?x4xf32>
  %holds = arith.constant true
  tsm.assert %holds, "the sizes are " [%n, %n] {texts = [" and ", ""]}
  %1 = tsm.reshape %0[%n] : tensor<?x4xf32> to tensor<?xf32>
  %2 = tsm.procedure grid(%n) ins(%1 : tensor<?xf32>) outs(%1 : tensor<?xf32>) {
  ^bb0(%i: index, %from: memref<?xf32>, %to: memref<?xf32>):
    %x = memref.load %from[%i] : memref<?xf32>
    memref.store %x, %to[%i] : memref<?xf32>
  }
  %3 = tsm.dispatch ins(%2 : tensor<?xf32>) outs(%1 : tensor<?xf32>) elementwise [0] {
  ^bb0(%in: tensor<?xf32>, %out: tensor<?xf32>):
    %0 = linalg.copy ins(%in : tensor<?xf32>) outs(%out : tensor<?xf32>) -> tensor<?xf32>
    tsm.yield %0 : tensor<?xf32>
  }
  %4 = tsm.alternative %3 : tensor<?xf32> {
    scf.yield %2 : tensor<?xf32>
  }
  %5 = tsm.read_state %4 {axis = 0 : i64} : (tensor<?xf32>) -> tensor<?xf32>
  return %5 : tensor<?xf32>
}

// -----

func.func @kernel(%m: memref<?xf32>, %failure: i32) {
  %x = tsm.workgroup_id 0
  %position = tsm.parameter %x : index
  tsm.fail %failure : i32
  tsm.launch @kernels::@main grid(%x, %x, %x) constants(%failure : i32) buffers(%m : memref<?xf32>)
      written [0] {failures = ["an index is out of range"]}
  return
}

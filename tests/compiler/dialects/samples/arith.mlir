func.func @constants() {
  %a = arith.constant true
  %b = arith.constant 255 : i8
  %c = arith.constant -7 : i64
  %d = arith.constant 0xFF800000 : f32
  %e = arith.constant 1.0e-3 : bf16
  %f = arith.constant {note = "é\n"} dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %g = arith.constant dense<0.1> : vector<4xf64>
  %h = arith.constant dense<> : tensor<0x3xf32>
  %i = arith.constant dense<[-8, 7]> : tensor<2xi4>
  %j = arith.constant dense<"0x0000803F00000040"> : tensor<2xf32>
  return
}

// -----

func.func @arithmetic(%x: f32, %n: i32, %i: index, %t: tensor<?xf32>, %m: tensor<?xi1>) -> f32 {
  %0 = arith.addf %x, %x fastmath<nnan,ninf> : f32
  %1 = arith.negf %t : tensor<?xf32>
  %2 = arith.muli %n, %n overflow<nsw> : i32
  %3 = arith.ceildivsi %i, %i : index
  %4 = arith.cmpi ult, %n, %2 : i32
  %5 = arith.cmpf une, %t, %1 : tensor<?xf32>
  %6 = arith.select %4, %t, %1 : tensor<?xf32>
  %7 = arith.select %m, %t, %1 : tensor<?xi1>, tensor<?xf32>
  %8 = arith.truncf %x : f32 to f16
  %9 = arith.index_cast %i : index to i32
  %10 = arith.bitcast %x : f32 to i32
  %sum, %carry = arith.addui_extended %n, %9 : i32, i1
  %product:2 = arith.mulsi_extended %n, %sum : i32
  %11 = arith.sitofp %product#1 : i32 to f32
  %12 = math.fma %x, %0, %11 : f32
  %13 = math.fpowi %12, %n : f32, i32
  %14 = math.ctlz %n : i32
  %15 = math.isnan %13 : f32
  %16 = math.clampf %13 to [%x, %0] : f32
  %17 = arith.scaling_extf %8, %8 : f16, f16 to f32
  return %16 : f32
}

// -----

#tile = affine_map<(i)[n] -> (8, n - i)>
func.func @affine(%i: index, %n: index) -> (index, index, index) {
  %0 = affine.apply affine_map<(a, b) -> (a floordiv 2 + b * 4)>(%i, %n)
  %1 = affine.min #tile(%i)[%n]
  %2 = affine.max affine_map<()[s] -> (0, s)>()[%n]
  return %0, %1, %2 : index, index, index
}

// Equal layouts share a global, also in a nested region. A missing count of push constants is 0,
// and another count is another layout. Without executables there is no cache.
util.global private @device = #hal.device.target<"local"> : !hal.device
// CHECK: util.global private @_descriptor_set_layout_0 : !hal.descriptor_set_layout
// CHECK-NEXT: util.initializer
// CHECK-NEXT: %[[D:.+]] = util.global.load immutable @device
// CHECK-NEXT: %[[SET:.+]] = hal.descriptor_set_layout.create device(%[[D]] : !hal.device) usage(push_only) bindings(["read", "write"])
// CHECK-NEXT: util.global.store %[[SET]], @_descriptor_set_layout_0
// CHECK: util.global private @_descriptor_set_layout_1
// CHECK: bindings(["read"])
// CHECK-NOT: util.global private @_descriptor_set_layout
// CHECK: util.global private @_executable_layout_0 : !hal.executable_layout
// CHECK: %[[FIRST:.+]] = util.global.load immutable @_descriptor_set_layout_1
// CHECK-NEXT: %[[SECOND:.+]] = util.global.load immutable @_descriptor_set_layout_0
// CHECK-NEXT: push_constants(0) layouts([%[[FIRST]], %[[SECOND]]])
// CHECK: util.global private @_executable_layout_1
// CHECK: push_constants(2)
// CHECK-NOT: util.global private
// CHECK: util.func public @layouts
// CHECK-NEXT: util.global.load immutable @_descriptor_set_layout_0
// CHECK-NEXT: util.global.load immutable @_executable_layout_0
// CHECK-NEXT: util.global.load immutable @_executable_layout_1
// CHECK-NEXT: scf.if
// CHECK-NEXT: util.global.load immutable @_executable_layout_0
util.func public @layouts(%d: !hal.device, %flag: i1) {
  %0 = hal.descriptor_set_layout.lookup device(%d : !hal.device) bindings(["read", "write"]) : !hal.descriptor_set_layout
  %1 = hal.executable_layout.lookup device(%d : !hal.device) sets([["read"], ["read", "write"]]) : !hal.executable_layout
  %2 = hal.executable_layout.lookup device(%d : !hal.device) sets([["read"], ["read", "write"]]) push_constants(2) : !hal.executable_layout
  scf.if %flag {
    %3 = hal.executable_layout.lookup device(%d : !hal.device) sets([["read"], ["read", "write"]]) push_constants(0) : !hal.executable_layout
  }
  util.return
}

// -----

// The layouts come first, then the cache, which prepares every executable. A module that names no
// device gets one.
// CHECK: util.global private @__device_0
// CHECK: util.global private @_descriptor_set_layout_0
// CHECK: bindings(["read", "read_write"])
// CHECK: util.global private @_executable_layout_0
// CHECK: util.global private @_executable_layout_1
// CHECK: util.global private @_executable_cache : !hal.executable_cache
// CHECK-NEXT: util.global private @_executable_used : !hal.executable
// CHECK-NEXT: util.global private @_executable_spare : !hal.executable
// CHECK-NEXT: util.initializer
// CHECK: %[[CACHE:.+]] = hal.executable_cache.create
// CHECK-NEXT: util.global.store %[[CACHE]], @_executable_cache
// CHECK-NEXT: %[[A:.+]] = util.global.load immutable @_executable_layout_0
// CHECK-NEXT: %[[B:.+]] = util.global.load immutable @_executable_layout_1
// CHECK-NEXT: %[[USED:.+]] = hal.executable_cache.prepare cache(%[[CACHE]] : !hal.executable_cache) executable(@used) layouts([%[[A]], %[[B]], %[[A]]])
// CHECK-SAME: caching_mode("AliasProvidedData|AllowPersistentCaching|AllowOptimization")
// CHECK-NEXT: util.global.store %[[USED]], @_executable_used
// CHECK: executable(@spare)
// CHECK: util.func public @executables
// CHECK-NEXT: %[[LOADED:.+]] = util.global.load immutable @_executable_used
// CHECK-NEXT: util.return %[[LOADED]]
hal.executable @used {
  hal.executable.export @a ordinal(0) {bindings = 2, read_only = array<i64: 0>}
  hal.executable.export @c ordinal(2) {bindings = 2, read_only = array<i64: 0>}
  hal.executable.export @b ordinal(1) {bindings = 2, read_only = array<i64: 0>, constants = 3}
}
hal.executable @spare {
  hal.executable.export @a ordinal(0) {bindings = 2, read_only = array<i64: 0>}
}
util.func public @executables(%d: !hal.device) -> !hal.executable {
  %0 = hal.executable.lookup device(%d : !hal.device) executable(@used) : !hal.executable
  util.return %0 : !hal.executable
}

// -----

// Each device has its own resources. A lookup chooses among the devices that can reach it.
// CHECK: util.global private @_executable_cache_a
// CHECK-NEXT: util.global private @_executable_kernels_a
// CHECK: util.global private @_executable_cache_b
// CHECK: util.func public @two_devices(%[[ANY:.+]]: !hal.device)
// CHECK-NEXT: util.global.load immutable @b
// CHECK-NEXT: %[[KNOWN:.+]] = util.global.load immutable @_executable_kernels_b
// CHECK-NEXT: %[[OF_A:.+]] = util.global.load immutable @_executable_kernels_a
// CHECK-NEXT: %[[B:.+]] = util.global.load immutable @b
// CHECK-NEXT: %[[IS_B:.+]] = util.cmp.eq %[[ANY]], %[[B]]
// CHECK-NEXT: %[[OF_B:.+]] = util.global.load immutable @_executable_kernels_b
// CHECK-NEXT: %[[CHOSEN:.+]] = arith.select %[[IS_B]], %[[OF_B]], %[[OF_A]]
// CHECK-NEXT: util.return %[[KNOWN]], %[[CHOSEN]]
util.global private @a = #hal.device.target<"local"> : !hal.device
util.global private @b = #hal.device.target<"local"> : !hal.device
hal.executable @kernels {
  hal.executable.export @only ordinal(0) {bindings = 1}
}
util.func public @two_devices(%any: !hal.device) -> (!hal.executable, !hal.executable) {
  %b = util.global.load immutable @b : !hal.device
  %0 = hal.executable.lookup device(%b : !hal.device) executable(@kernels) : !hal.executable
  %1 = hal.executable.lookup device(%any : !hal.device) executable(@kernels) : !hal.executable
  util.return %0, %1 : !hal.executable, !hal.executable
}

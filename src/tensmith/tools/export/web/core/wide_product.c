/* The one helper that LLVM calls for: it checks products of 64 bits for overflow in 128. */
#include <stdint.h>

__extension__ typedef unsigned __int128 wide;

wide __multi3(wide a, wide b) {
  uint64_t a0 = (uint32_t)a, a1 = (uint32_t)(a >> 32), b0 = (uint32_t)b, b1 = (uint32_t)(b >> 32);
  volatile uint64_t middle = a1 * b0 + (a0 * b0 >> 32); /* Or LLVM makes all this one call. */
  uint64_t other = a0 * b1 + (uint32_t)middle;
  uint64_t high = a1 * b1 + (middle >> 32) + (other >> 32);
  high += (uint64_t)(a >> 64) * (uint64_t)b + (uint64_t)a * (uint64_t)(b >> 64);
  return (wide)high << 64 | (uint64_t)a * (uint64_t)b;
}

/* Runs one dispatch on AArch64 Linux, with no C library. It reads an image of memory from standard
 * input, runs the kernel that the image's header names, and writes the image back. */

#include "kernel.h"

enum { READ = 63, WRITE = 64, EXIT = 93, MMAP = 222 };
enum { READ_WRITE_EXECUTE = 7, PRIVATE_FIXED_ANONYMOUS = 0x32 };

typedef struct {
  void (*kernel)(const tsm_dispatch *, uint32_t, uint32_t, uint32_t, void *);
  void *scratch;
  tsm_dispatch dispatch;
} header;

static long call(long number, long a, long b, long c, long d) {
  register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d, x4 __asm__("x4") = -1, x5 __asm__("x5") = 0;
  register long x8 __asm__("x8") = number;
  __asm__ volatile("svc 0"
                   : "+r"(x0)
                   : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
                   : "memory");
  return x0;
}

/* Returns how many bytes were moved. */
static long transfer(long direction, long file, long size) {
  long done = 0, count;
  while ((count = call(direction, file, BASE + done, size - done, 0)) > 0) done += count;
  return done;
}

void _start(void) {
  call(MMAP, BASE, CAPACITY, READ_WRITE_EXECUTE, PRIVATE_FIXED_ANONYMOUS);
  long size = transfer(READ, 0, CAPACITY);
  const header *job = (const header *)BASE;
  const uint32_t *count = job->dispatch.workgroup_count;
  for (uint32_t z = 0; z < count[2]; z++)
    for (uint32_t y = 0; y < count[1]; y++)
      for (uint32_t x = 0; x < count[0]; x++) job->kernel(&job->dispatch, x, y, z, job->scratch);
  call(EXIT, transfer(WRITE, 1, size) != size, 0, 0, 0);
}

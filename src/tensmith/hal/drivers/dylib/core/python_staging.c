/* The host's side of a large copy to or from a GPU, on a pool's threads. */
#include <string.h>

#include "pool.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#define PIECE_BYTES (64 << 10)

/* A GPU reads memory about twice as fast as it reads lines that are dirty in the cores' caches. */
static void copy_past_caches(char *target, const char *source, size_t size) {
  size_t done = 0;
#ifdef __x86_64__
  for (; (uintptr_t)target % 16 == 0 && done + 16 <= size; done += 16) {
    _mm_stream_si128((void *)(target + done), _mm_loadu_si128((const void *)(source + done)));
  }
  _mm_sfence();
#endif
  memcpy(target + done, source + done, size - done);
}

static void copy_piece(const tsm_dispatch *dispatch, uint32_t x, uint32_t y, uint32_t z,
                       void *scratch) {
  (void)y, (void)z, (void)scratch;
  size_t start = (size_t)x * PIECE_BYTES, rest = (size_t)dispatch->constants[0] - start;
  size_t size = rest < PIECE_BYTES ? rest : PIECE_BYTES;
  const char *source = (char *)dispatch->bindings[0] + start;
  char *target = (char *)dispatch->bindings[1] + start;
  if (dispatch->constants[1]) {
    copy_past_caches(target, source, size);
  } else {
    memcpy(target, source, size);
  }
}

/* Returns false if memory ran out. */
TSM_EXPORT bool tsm_stage(tsm_pool *pool, void *source, void *target, int64_t size,
                          bool is_for_gpu) {
  void *bindings[] = {source, target};
  int64_t constants[] = {size, is_for_gpu};
  uint32_t pieces = (uint32_t)((size + PIECE_BYTES - 1) / PIECE_BYTES);
  tsm_job job = {copy_piece, {bindings, constants, .workgroup_count = {pieces, 1, 1}}, 0};
  tsm_caller caller = {.pool = pool};
  bool is_done = tsm_pool_run(&caller, &job);
  tsm_pool_leave(&caller);
  return is_done;
}

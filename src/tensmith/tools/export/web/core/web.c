#include "web.h"

size_t tsm_web_weight_bytes(void) { return tsm_program.weight_bytes; }

bool tsm_web_owns_weights(const uint64_t *weights) {
  uint64_t sum = 0, sum_of_sums = 0;
  for (size_t n = 0; n < tsm_program.weight_bytes / sizeof *weights; n++) {
    sum += weights[n];
    sum_of_sums += sum;
  }
  return sum == tsm_program.checksum[0] && sum_of_sums == tsm_program.checksum[1];
}

tsm_status tsm_web_load(const char *weights, int32_t threads, tsm_model **model) {
  for (size_t n = 0; n < tsm_program.weight_count; n++) {
    tsm_weight_range range = tsm_program.ranges[n];
    tsm_weights[n] = (tsm_weight){weights + range.offset, range.size};
  }
  tsm_linked_program linked = {tsm_program.image, tsm_weights, tsm_program.executables, 0};
  return tsm_load(&linked, &(tsm_options){.threads = threads}, model);
}

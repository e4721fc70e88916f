/* Times an exported model, whose one output is float32.
 *
 *     exported THREADS MMAP SECONDS
 *
 * It reads the inputs from files named 0, 1, ..., and writes the file `output`. It prints the clock
 * at its start and at the first result, and the median time of a call, all in nanoseconds. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

enum { MOST_INPUTS = 8, MOST_BATCHES = 1 << 16, LEAST_BATCH_NS = 100000 };

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void check(tsm_status status) {
  if (status == TSM_OK) return;
  fprintf(stderr, "%s\n", tsm_last_error());
  exit(1);
}

static size_t size_of(const tsm_tensor *tensor) {
  size_t size = tsm_dtype_size(tensor->dtype);
  for (int32_t axis = 0; axis < tensor->rank; axis++) size *= (size_t)tensor->shape[axis];
  return size;
}

static tsm_tensor read_input(const tsm_tensor_spec *spec, uint32_t number) {
  tsm_tensor tensor = {spec->dtype, spec->rank, spec->shape, NULL};
  FILE *file = fopen((char[]){(char)('0' + number), 0}, "rb");
  if (posix_memalign(&tensor.data, 64, size_of(&tensor))) abort();
  if (!file || fread(tensor.data, size_of(&tensor), 1, file) != 1) abort();
  fclose(file);
  return tensor;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  long long start = now();
  if (argc != 4) return 2;
  tsm_model *model;
  check(model_load(&(tsm_options){.threads = atoi(argv[1]), .mmap = atoi(argv[2])}, &model));
  const tsm_signature *signature = tsm_find_signature(model, NULL);
  tsm_tensor inputs[MOST_INPUTS], output = {0};
  uint32_t count = signature->input_count;
  for (uint32_t n = 0; n < count; n++) inputs[n] = read_input(&signature->inputs[n], n);
  check(tsm_call(model, NULL, inputs, count, &output, 1));
  long long first = now(), end = first + (long long)(atof(argv[3]) * 1e9);

  /* Each call allocates its output, as one from Python does. Short calls are timed in batches. */
  static double times[MOST_BATCHES];
  size_t batches = 0;
  for (long long calls = 1; batches < MOST_BATCHES && (!batches || now() < end);) {
    long long before = now();
    for (long long n = 0; n < calls; n++) {
      tsm_release(&output, 1);
      check(tsm_call(model, NULL, inputs, count, &output, 1));
    }
    long long elapsed = now() - before;
    if (elapsed < LEAST_BATCH_NS) {
      calls *= 2;
    } else {
      times[batches++] = (double)elapsed / (double)calls;
    }
  }
  qsort(times, batches, sizeof *times, compare);
  printf("%lld %lld %f\n", start, first, times[batches / 2]);

  FILE *file = fopen("output", "wb");
  if (!file || fwrite(output.data, size_of(&output), 1, file) != 1 || fclose(file)) abort();
  tsm_release(&output, 1);
  tsm_close(model);
  return 0;
}

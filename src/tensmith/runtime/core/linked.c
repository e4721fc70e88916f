#include "linked.h"

#include <string.h>

#include "allocator.h"
#include "cpu.h"
#include "cpu_device.h"
#include "failure.h"
#include "integer.h"
#include "state.h"

#define WEIGHT_ALIGNMENT ((size_t)64)
#ifdef __linux__
#define LEAST_COPIED_BYTES ((size_t)4 << 20)
#else
#define LEAST_COPIED_BYTES SIZE_MAX /* There are no huge pages to gain. */
#endif

typedef struct {
  tsm_cpu_device cpu;
  tsm_queue queue;
  const tsm_linked_executable *executables;
  tsm_weight *copied_weights;
} linked_device;

static bool runs_here(const tsm_variant *variant) {
  const char *const *feature = variant->features;
  while (*feature && tsm_cpu_has(*feature)) feature++;
  return !*feature;
}

static void explain_refusal(const tsm_variant *variant) {
  tsm_explain("\n  %s: the executable needs features that this CPU lacks", variant->target);
  const char *separator = ": ";
  for (const char *const *feature = variant->features; *feature; feature++) {
    if (tsm_cpu_has(*feature)) continue;
    tsm_explain("%s%s", separator, *feature);
    separator = ", ";
  }
}

static tsm_status choose_variant(tsm_device *self, uint32_t number, int64_t caching,
                                 tsm_executable *executable) {
  (void)caching;
  tsm_linked_executable linked = ((linked_device *)self)->executables[number];
  for (size_t i = 0; i < linked.variant_count; i++) {
    if (!runs_here(&linked.variants[i])) continue;
    executable->handle.pointer = (void *)linked.variants[i].entry_points;
    return TSM_OK;
  }
  tsm_fail(TSM_LOAD_ERROR,
           "none of its targets runs on this device; compile it for one that does "
           "(cpu:portable covers every CPU of an architecture)");
  for (size_t i = 0; i < linked.variant_count; i++) explain_refusal(&linked.variants[i]);
  return TSM_LOAD_ERROR;
}

static size_t padded(size_t size) { return size + (-size & (WEIGHT_ALIGNMENT - 1)); }

/* One block with a table and then the weights, or NULL if they are better left where they are, or
 * have to be. */
static tsm_weight *copy_weights(const tsm_linked_program *program) {
  size_t table_bytes = padded(program->weight_count * sizeof(tsm_weight)), bytes = table_bytes;
  for (size_t i = 0; i < program->weight_count; i++) bytes += padded(program->weights[i].size);
  tsm_weight *table = bytes < LEAST_COPIED_BYTES ? NULL : tsm_allocate(bytes, TSM_DENSE);
  if (!table) return NULL;
  char *place = (char *)table + table_bytes;
  for (size_t i = 0; i < program->weight_count; i++) {
    tsm_weight weight = program->weights[i];
    table[i] = (tsm_weight){memcpy(place, weight.data, weight.size), weight.size};
    place += padded(weight.size);
  }
  return table;
}

static void finalize_linked_device(tsm_object *self) {
  tsm_pool *pool = ((linked_device *)self)->queue.pool;
  if (pool) tsm_pool_destroy(pool);
  tsm_free(((linked_device *)self)->copied_weights);
}

/* The caller owns it. */
static tsm_device *create_linked_device(const tsm_linked_program *program, tsm_options options) {
  uint32_t threads = options.threads ? (uint32_t)options.threads : tsm_cpu_count();
  linked_device *linked = tsm_object_create(sizeof *linked, finalize_linked_device);
  if (!linked) return NULL;
  tsm_cpu_device_init(&linked->cpu, tsm_memory_bytes());
  linked->cpu.device.prepare = choose_variant;
  linked->cpu.queue = &linked->queue;
  linked->cpu.labels_outputs = true;
  linked->copied_weights = options.mmap ? NULL : copy_weights(program);
  linked->cpu.weights = linked->copied_weights ? linked->copied_weights : program->weights;
  linked->executables = program->executables;
  linked->queue.pool = tsm_pool_create(threads < TSM_MOST_THREADS ? threads : TSM_MOST_THREADS);
  if (linked->queue.pool) return &linked->cpu.device;
  tsm_object_release(linked);
  return NULL;
}

tsm_status tsm_load(const tsm_linked_program *program, const tsm_options *options,
                    tsm_model **model) {
  if (!model) return tsm_fail(TSM_LOAD_ERROR, "the place for the model is NULL");
  *model = NULL;
  int32_t threads = options ? options->threads : 0;
  if (threads < 0 || threads > TSM_MOST_THREADS) {
    return tsm_fail(TSM_LOAD_ERROR, "threads is a number from 1 to %s, got %s",
                    tsm_decimal(TSM_MOST_THREADS).text, tsm_decimal(threads).text);
  }
  tsm_device *device = create_linked_device(program, options ? *options : (tsm_options){0});
  tsm_machine *machine = NULL;
  tsm_status status =
      device ? tsm_machine_create(program->image, device, NULL, &machine) : tsm_out_of_memory();
  if (!status) status = tsm_model_create(machine, model);
  tsm_object_release(machine);
  tsm_object_release(device);
  return status ? TSM_LOAD_ERROR : TSM_OK;
}

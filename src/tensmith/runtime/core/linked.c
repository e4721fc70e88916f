#include "linked.h"

#include "cpu.h"
#include "cpu_device.h"
#include "failure.h"
#include "integer.h"
#include "state.h"

typedef struct {
  tsm_cpu_device cpu;
  tsm_queue queue;
  const tsm_linked_executable *executables;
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

static void finalize_linked_device(tsm_object *self) {
  tsm_pool *pool = ((linked_device *)self)->queue.pool;
  if (pool) tsm_pool_destroy(pool);
}

/* The caller owns it. */
static tsm_device *create_linked_device(const tsm_linked_program *program, uint32_t threads) {
  linked_device *linked = tsm_object_create(sizeof *linked, finalize_linked_device);
  if (!linked) return NULL;
  tsm_cpu_device_init(&linked->cpu, tsm_memory_bytes());
  linked->cpu.device.prepare = choose_variant;
  linked->cpu.queue = &linked->queue;
  linked->cpu.weights = program->weights;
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
  tsm_device *device = create_linked_device(program, threads ? (uint32_t)threads : tsm_cpu_count());
  tsm_machine *machine = NULL;
  tsm_status status =
      device ? tsm_machine_create(program->image, device, NULL, &machine) : tsm_out_of_memory();
  if (!status) status = tsm_model_create(machine, model);
  tsm_object_release(machine);
  tsm_object_release(device);
  return status ? TSM_LOAD_ERROR : TSM_OK;
}

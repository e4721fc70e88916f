#include "machine.h"

#include "failure.h"
#include "rough_clock.h"

static void finalize_machine(tsm_object *self) {
  tsm_machine *machine = (tsm_machine *)self;
  tsm_fork_watch_remove(&machine->fork);
  tsm_arenas_clear(&machine->arenas);
  tsm_object_release(machine->globals);
  tsm_object_release(machine->owned);
  tsm_object_release(machine->device);
  tsm_free(machine->program);
}

static tsm_status initialize(tsm_machine *machine, tsm_status (*poll)(void)) {
  const tsm_program *program = machine->program;
  machine->arenas.are_sparse = program->grows;
  machine->owned = tsm_tuple_create(NULL, program->global_count);
  machine->globals = tsm_tuple_create(NULL, program->global_count);
  if (!machine->owned || !machine->globals || !tsm_fork_watch_add(&machine->fork)) {
    return tsm_out_of_memory();
  }
  tsm_context context = {
      .machine = machine, .globals = machine->owned->items, .interrupter = {.poll = poll}};
  for (uint32_t i = 0; i < program->initializer_count; i++) {
    tsm_tuple *results;
    tsm_status status = tsm_interpret(&context, program->initializers[i], NULL, 0, &results);
    if (status) return status;
    tsm_object_release(results);
  }
  tsm_arenas_end_call(&machine->arenas);
  for (uint32_t i = 0; i < program->global_count; i++) {
    machine->globals->items[i] = machine->owned->items[i];
    machine->globals->items[i].is_counted = false;
  }
  return TSM_OK;
}

tsm_status tsm_machine_create(const void *image, tsm_device *device, tsm_status (*poll)(void),
                              tsm_machine **created) {
  *created = NULL;
  tsm_machine *machine = tsm_object_create(sizeof *machine, finalize_machine);
  if (!machine) return tsm_out_of_memory();
  machine->device = machine->arenas.device = tsm_object_retain(device);
  machine->lock = (tsm_mutex)TSM_UNLOCKED;
  machine->fork.lock = machine->arenas.lock = &machine->lock;
  tsm_status status = tsm_program_unpack(image, &machine->program);
  if (!status) status = initialize(machine, poll);
  if (status) {
    tsm_object_release(machine);
  } else {
    *created = machine;
  }
  return status;
}

tsm_status tsm_check_interrupt(tsm_interrupter *interrupter) {
  if (!interrupter->poll) return TSM_OK;
  int64_t now = tsm_rough_now_ns(), due_ns = interrupter->due_ns;
  if (now < due_ns) return TSM_OK;
  interrupter->due_ns = now + TSM_POLL_EVERY_NS;
  return due_ns ? interrupter->poll() : TSM_OK;
}

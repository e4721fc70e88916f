/* A model's life, and what happens to its state between calls. */
#include "state.h"

#include "failure.h"
#include "integer.h"
#include "state_tensors.h"
#include "tensor.h"

tsm_status tsm_check_whole(const tsm_model *model) {
  if (!model->is_lost) return TSM_OK;
  return tsm_fail(TSM_RUN_ERROR,
                  "the state cannot be trusted: a call failed midway, or this process was forked, "
                  "while it was being overwritten; call reset() or load_state() to go on");
}

tsm_status tsm_check_model(const tsm_model *model) {
  return model ? TSM_OK : tsm_fail(TSM_INPUT_ERROR, "the model is NULL");
}

tsm_status tsm_check_row(const tsm_program *program, int64_t row) {
  if (row >= 0 && row < program->row_count) return TSM_OK;
  return tsm_fail(TSM_INPUT_ERROR, "there is no row %s: the rows are 0 to %s",
                  tsm_decimal(row).text, tsm_decimal(program->row_count - 1).text);
}

static bool grows_in_place(const tsm_state_tensor *tensor) {
  return tensor->axis != TSM_NONE && tensor->keeping == TSM_IN_PLACE;
}

/* The pages that a long conversation has touched would stay for all later ones. Rows keep none. */
static bool has_long_caches(const tsm_model *model) {
  const tsm_program *program = model->machine->program;
  int64_t used = 0;
  for (uint32_t i = 0; i < program->state_count; i++) {
    bool is_there = model->globals->items[program->state[i].global].is_counted;
    if (!is_there || !grows_in_place(&program->state[i])) continue;
    if (program->state[i].has_rows) return model->machine->device->shares_host_memory;
    used += tsm_state_bytes_in_use(model, i);
  }
  return used > TSM_ALWAYS_KEPT_BYTES && model->machine->device->shares_host_memory;
}

/* Readies the state for being overwritten. It counts as lost until the caller says otherwise,
 * unless it only counts random numbers, of which any are as good. */
static tsm_status begin_replacing(tsm_model *model) {
  const tsm_program *program = model->machine->program;
  bool frees_caches = has_long_caches(model);
  model->is_lost = program->random_global == TSM_NONE;
  tsm_status status = TSM_OK;
  for (uint32_t i = 0; !status && i < program->state_count; i++) {
    const tsm_state_tensor *tensor = &program->state[i];
    if (tensor->keeping == TSM_IN_REGISTER) continue;
    /* A call may have left one buffer in two globals. */
    tsm_value global = model->globals->items[tensor->global];
    bool is_own = global.is_counted && ((tsm_object *)tsm_address(global))->references == 1;
    if (!is_own || (frees_caches && grows_in_place(tensor))) status = tsm_state_allocate(model, i);
  }
  return status;
}

/* Gives `model` the values of all of `globals` but the buffers. */
static void copy_scalars(tsm_model *model, const tsm_tuple *globals) {
  for (uint32_t i = 0; i < globals->count; i++) {
    tsm_value *own = &model->globals->items[i];
    if (own->kind != TSM_BUFFER) tsm_assign(own, tsm_share(globals->items[i]));
  }
}

static tsm_status restart(tsm_model *model) {
  const tsm_program *program = model->machine->program;
  tsm_status status = begin_replacing(model);
  if (!status) copy_scalars(model, model->machine->globals);
  for (uint32_t i = 0; !status && i < program->state_count; i++) {
    if (program->state[i].keeping != TSM_IN_REGISTER) status = tsm_state_restart(model, i);
  }
  if (!status) model->is_lost = false;
  return status;
}

static void forget_turn(void *model) { ((tsm_model *)model)->turn = (tsm_mutex)TSM_UNLOCKED; }

tsm_status tsm_model_create(tsm_machine *machine, tsm_model **created) {
  *created = NULL;
  tsm_model *model = tsm_allocate(sizeof *model, TSM_PLAIN);
  if (!model) return tsm_out_of_memory();
  *model = (tsm_model){
      .machine = tsm_object_retain(machine),
      .turn = TSM_UNLOCKED,
      .globals = tsm_tuple_create(machine->globals->items, machine->globals->count),
      .fork = {.in_child = forget_turn, .subject = model},
  };
  bool is_ready = model->globals && tsm_fork_watch_add(&model->fork);
  tsm_status status = is_ready ? restart(model) : tsm_out_of_memory();
  if (status) {
    tsm_close(model);
  } else {
    *created = model;
  }
  return status;
}

void tsm_close(tsm_model *model) {
  if (!model) return;
  tsm_fork_watch_remove(&model->fork);
  tsm_object_release(model->globals);
  tsm_object_release(model->machine);
  tsm_free(model);
}

tsm_status tsm_reset(tsm_model *model) {
  tsm_status status = tsm_check_model(model);
  if (status) return status;
  tsm_lock(&model->turn);
  status = restart(model);
  tsm_unlock(&model->turn);
  return status;
}

static tsm_status copy_state(tsm_model *from, tsm_model *to) {
  tsm_status status = tsm_check_whole(from);
  if (!status) copy_scalars(to, from->globals);
  for (uint32_t i = 0; !status && i < from->machine->program->state_count; i++) {
    if (from->machine->program->state[i].keeping == TSM_IN_REGISTER) continue;
    tsm_output copy;
    status = tsm_state_read_one(from, i, &copy);
    if (!status) {
      tsm_tensor tensor = {copy.dtype, copy.rank, copy.shape, copy.buffer->host};
      status = tsm_state_write_one(to, i, &tensor);
    }
    tsm_object_release(copy.buffer);
  }
  return status;
}

tsm_status tsm_clone(tsm_model *model, tsm_model **clone) {
  if (!clone) return tsm_fail(TSM_INPUT_ERROR, "the place for the clone is NULL");
  *clone = NULL;
  tsm_status status = tsm_check_model(model);
  if (!status) status = tsm_model_create(model->machine, clone);
  if (status) return status;
  tsm_lock(&model->turn);
  status = copy_state(model, *clone);
  tsm_unlock(&model->turn);
  if (status) {
    tsm_close(*clone);
    *clone = NULL;
  }
  return status;
}

tsm_status tsm_state_read(tsm_model *model, tsm_output *outputs) {
  tsm_lock(&model->turn);
  tsm_status status = tsm_check_whole(model);
  for (uint32_t i = 0; !status && i < model->machine->program->state_count; i++) {
    status = tsm_state_read_one(model, i, &outputs[i]);
  }
  tsm_unlock(&model->turn);
  return status;
}

tsm_status tsm_restore_state(tsm_model *model, const tsm_tensor *tensors, size_t count) {
  tsm_status status = tsm_check_model(model);
  if (status) return status;
  const tsm_program *program = model->machine->program;
  status =
      tsm_check_count(tensors, count, program->state_specs, program->state_count, "state tensor");
  if (!status) status = tsm_state_check_fit(program, tensors);
  if (status) return status;
  tsm_lock(&model->turn);
  status = begin_replacing(model);
  for (uint32_t i = 0; !status && i < count; i++) {
    status = tsm_state_write_one(model, i, &tensors[i]);
  }
  if (!status) model->is_lost = false;
  tsm_unlock(&model->turn);
  return status;
}

/* One call's use of the state. */
#include "failure.h"
#include "rows.h"

static tsm_status replace_with_copy(tsm_device *device, tsm_value *global,
                                    tsm_placement placement) {
  tsm_buffer *original = tsm_address(*global), *copy;
  tsm_status status = tsm_buffer_duplicate(device, original, original->size, placement, &copy);
  if (!status) tsm_assign(global, tsm_reference(TSM_BUFFER, copy));
  return status;
}

/* It differs between threads, between processes, and from one time to the next. */
static uint64_t random_place(void) {
  static _Atomic uint64_t draws;
  uint64_t bits = (uint64_t)tsm_now_ns() ^ (uintptr_t)&bits << 16;
  bits += ++draws * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/* Rather than wait for the counter, the call draws its numbers from a place of its own. */
static tsm_status draw_elsewhere(tsm_machine *machine, tsm_context *context, tsm_draft *draft) {
  draft->globals = tsm_tuple_create(machine->globals->items, machine->globals->count);
  if (!draft->globals) return tsm_out_of_memory();
  context->globals = draft->globals->items;
  uint64_t place = random_place();
  tsm_buffer *counter;
  tsm_status status =
      machine->device->allocate(machine->device, TSM_ON_HOST, sizeof place, &counter);
  if (status) return status;
  context->globals[machine->program->random_global] = tsm_reference(TSM_BUFFER, counter);
  return tsm_buffer_write(machine->device, counter, 0, sizeof place, &place);
}

tsm_status tsm_draft_begin(tsm_model *model, const tsm_entry *entry, const tsm_tensor *inputs,
                           tsm_context *context, tsm_draft *draft) {
  const tsm_program *program = model->machine->program;
  if (program->random_global == TSM_NONE) {
    tsm_lock(&model->turn);
  } else if (!tsm_try_lock(&model->turn)) {
    return draw_elsewhere(model->machine, context, draft);
  }
  draft->model = model;
  tsm_status status = tsm_check_whole(model);
  if (status) return status;
  draft->globals = tsm_tuple_create(model->globals->items, model->globals->count);
  if (!draft->globals) return tsm_out_of_memory();
  context->globals = draft->globals->items;
  context->has_lost_state = &model->is_lost;
  if (entry->rows_input != TSM_NONE) {
    draft->entry = entry;
    draft->rows = &inputs[entry->rows_input];
    status = tsm_rows_begin(program, draft->rows, context->globals);
  }
  for (uint32_t i = 0; !status && i < program->state_count; i++) {
    tsm_value *global = &context->globals[program->state[i].global];
    if (program->state[i].keeping == TSM_DRAFTED) {
      status = replace_with_copy(model->machine->device, global, TSM_ON_HOST);
    } else if (program->state[i].keeping == TSM_IN_PLACE) {
      int32_t length = program->state[i].length_global;
      bool is_empty = length != TSM_NONE && context->globals[length].bits == 0;
      ((tsm_buffer *)tsm_address(*global))->is_watched = !entry->only_appends[i] && !is_empty;
    }
  }
  return status;
}

tsm_status tsm_draft_settle(tsm_draft *draft) {
  tsm_status status = TSM_OK;
  if (!draft->model) return status;
  const tsm_machine *machine = draft->model->machine;
  if (draft->rows) {
    tsm_rows_settle(machine->program, draft->entry, draft->rows, draft->globals->items);
  }
  for (uint32_t i = 0; !status && i < machine->program->state_count; i++) {
    const tsm_state_tensor *tensor = &machine->program->state[i];
    if (tensor->keeping == TSM_IN_REGISTER) continue;
    tsm_value *global = &draft->globals->items[tensor->global];
    const tsm_buffer *buffer = tsm_as(TSM_BUFFER, *global);
    if (!buffer) return tsm_damaged("it leaves no buffer in a tensor of the state");
    /* One that is not counted is the machine's, which clones share. */
    if (buffer->placement == TSM_BORROWED || !global->is_counted) {
      status = replace_with_copy(machine->device, global, TSM_ON_DEVICE);
    }
  }
  return status;
}

void tsm_draft_end(tsm_draft *draft, bool is_kept) {
  tsm_model *model = draft->model;
  tsm_tuple *spent = draft->globals;
  if (model && is_kept) {
    tsm_lock(&model->machine->lock); /* A forked child sees all of this, or none. */
    spent = model->globals;
    model->globals = draft->globals;
    model->is_lost = false;
    tsm_unlock(&model->machine->lock);
  }
  tsm_object_release(spent);
  if (model) tsm_unlock(&model->turn);
}

#include "recording.h"

#include "buffer.h"
#include "failure.h"
#include "integer.h"

#define MOST_SLOTS (1 << 20)
#define RANGE_OPERANDS 3
#define ACCESS_WRITE 2

/* The operands of DISPATCH, before its ranges. */
enum { EXECUTABLE, ORDINAL, SITE, GRID, BINDING_COUNT = GRID + 3, RANGES };

static void finalize_recording(tsm_object *self) {
  tsm_recording *recording = (tsm_recording *)self;
  tsm_handle_close(recording->handle);
  for (tsm_step *step = recording->first, *next; step; step = next) {
    next = step->next;
    for (uint32_t i = 0; i < step->binding_count; i++) tsm_object_release(step->bindings[i].buffer);
    tsm_object_release(step->executable);
    tsm_free(step);
  }
  tsm_free(recording->slots);
}

tsm_recording *tsm_recording_create(void) {
  return tsm_object_create(sizeof(tsm_recording), finalize_recording);
}

/* The complaint waits until the end, since an assertion may yet give a better one. */
static int64_t word_of(tsm_recording *recording, tsm_value integer) {
  if (integer.kind == TSM_INTEGER) return integer.bits;
  recording->has_overflowed = true;
  return 0;
}

static tsm_binding binding_of(tsm_recording *recording, const tsm_value *range) {
  tsm_buffer *buffer = tsm_object_retain(tsm_as(TSM_BUFFER, range[0]));
  return (tsm_binding){buffer, buffer ? TSM_NONE : word_of(recording, range[0]),
                       word_of(recording, range[1]), word_of(recording, range[2])};
}

/* `operands` are the ranges, and then the constants. */
static tsm_status add_step(tsm_recording *recording, tsm_opcode opcode, int64_t binding_count,
                           const tsm_value *operands, uint32_t count) {
  if (binding_count < 0 || binding_count > count / RANGE_OPERANDS) {
    return tsm_damaged("a command lacks its ranges");
  }
  uint32_t bindings = (uint32_t)binding_count, constants = count - RANGE_OPERANDS * bindings;
  tsm_step *step = tsm_allocate(
      sizeof *step + bindings * sizeof(tsm_binding) + constants * sizeof(int64_t), TSM_PLAIN);
  if (!step) return tsm_out_of_memory();
  *step = (tsm_step){.opcode = opcode,
                     .binding_count = bindings,
                     .constant_count = constants,
                     .constants = (int64_t *)(step->bindings + bindings)};
  for (uint32_t i = 0; i < bindings; i++, operands += RANGE_OPERANDS) {
    step->bindings[i] = binding_of(recording, operands);
  }
  for (uint32_t i = 0; i < constants; i++) step->constants[i] = word_of(recording, operands[i]);
  *(recording->last ? &recording->last->next : &recording->first) = step;
  recording->last = step;
  return TSM_OK;
}

static tsm_status add_dispatch(tsm_recording *recording, const tsm_value *operands,
                               uint32_t count) {
  tsm_executable *executable = tsm_address(operands[EXECUTABLE]);
  if ((uint64_t)operands[ORDINAL].bits >= executable->layouts->count) {
    return tsm_damaged("it dispatches an entry point that is not there");
  }
  tsm_status status = add_step(recording, TSM_OP_DISPATCH, operands[BINDING_COUNT].bits,
                               operands + RANGES, count - RANGES);
  if (status) return status;
  tsm_step *step = recording->last;
  step->executable = tsm_object_retain(executable);
  step->ordinal = operands[ORDINAL].bits;
  step->site = operands[SITE].bits;
  for (int axis = 0; axis < 3; axis++) step->grid[axis] = word_of(recording, operands[GRID + axis]);
  return TSM_OK;
}

tsm_status tsm_record(tsm_recording *recording, tsm_opcode opcode, const tsm_value *operands,
                      uint32_t count) {
  if (recording->slots) return tsm_damaged("it adds to a finished recording");
  if (opcode == TSM_OP_DISPATCH) return add_dispatch(recording, operands, count);
  int64_t binding_count = opcode == TSM_OP_COPY ? 2 : opcode == TSM_OP_FILL;
  return add_step(recording, opcode, binding_count, operands, count);
}

static bool writes(const tsm_step *step, uint32_t binding) {
  if (!step->executable) return binding + 1 == step->binding_count;
  const tsm_tuple *layout = tsm_as(TSM_TUPLE, step->executable->layouts->items[step->ordinal]);
  for (uint32_t i = 1; layout && i < layout->count; i++) {
    const tsm_tuple *accesses = tsm_as(TSM_TUPLE, layout->items[i]);
    if (!accesses) break;
    if (binding < accesses->count) return accesses->items[binding].bits & ACCESS_WRITE;
    binding -= accesses->count;
  }
  return true;
}

static void note_uses(tsm_recording *recording, const tsm_step *step) {
  for (uint32_t i = 0; i < step->binding_count; i++) {
    tsm_binding binding = step->bindings[i];
    if (binding.buffer) continue;
    tsm_slot_use *use = &recording->slots[binding.slot];
    int64_t end;
    if (__builtin_add_overflow(binding.offset, binding.length > 0 ? binding.length : 0, &end)) {
      recording->has_overflowed = true;
    }
    if (end < 0) end = 0;
    if (end > use->bytes) use->bytes = end;
    if (use->first_write == TSM_NEVER && writes(step, i)) {
      use->first_write = recording->dispatch_count;
    }
  }
  recording->dispatch_count += step->opcode == TSM_OP_DISPATCH;
}

static tsm_status count_slots(const tsm_recording *recording, uint32_t *count) {
  for (const tsm_step *step = recording->first; step; step = step->next) {
    for (const tsm_binding *b = step->bindings; b < step->bindings + step->binding_count; b++) {
      if (b->buffer) continue;
      if (b->slot < 0 || b->slot >= MOST_SLOTS) return tsm_damaged("a slot is out of range");
      if (b->slot >= *count) *count = (uint32_t)b->slot + 1;
    }
  }
  return TSM_OK;
}

tsm_status tsm_recording_finish(tsm_recording *recording, tsm_device *device) {
  if (recording->slots) return tsm_damaged("it finishes a recording twice");
  tsm_status status = count_slots(recording, &recording->slot_count);
  if (status) return status;
  recording->slots = tsm_allocate(recording->slot_count * sizeof(tsm_slot_use), TSM_PLAIN);
  if (!recording->slots) return tsm_out_of_memory();
  for (uint32_t i = 0; i < recording->slot_count; i++) {
    recording->slots[i] = (tsm_slot_use){.bytes = -1, .first_write = TSM_NEVER};
  }
  for (const tsm_step *step = recording->first; step; step = step->next) note_uses(recording, step);
  if (recording->has_overflowed) {
    return tsm_fail(TSM_RUN_ERROR, "a count, offset or constant is no signed 64-bit integer");
  }
  return device->record(device, recording);
}

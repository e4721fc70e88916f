#include "state_tensors.h"

#include <string.h>

#include "failure.h"
#include "integer.h"
#include "platform.h"
#include "tensor.h"

/* A smaller gap costs a GPU less to copy than another transfer does. */
#define SKIPPED_BYTES (64 << 10)

/* At its full capacity, or INT64_MAX if no tensor can be so large. */
static int64_t full_bytes(const tsm_program *program, uint32_t index) {
  const tsm_tensor_spec *spec = &program->state_specs[index];
  int64_t size = tsm_size_of(spec->dtype, spec->rank, program->state[index].shape);
  return size < 0 ? INT64_MAX : size;
}

static tsm_value *global_of(const tsm_model *model, uint32_t index) {
  return &model->globals->items[model->machine->program->state[index].global];
}

int64_t *tsm_group_lengths(const tsm_length_group *group, const tsm_value *globals) {
  return (void *)((tsm_buffer *)tsm_address(globals[group->global]))->host;
}

int64_t *tsm_state_lengths(const tsm_model *model, uint32_t index) {
  const tsm_program *program = model->machine->program;
  const tsm_state_tensor *tensor = &program->state[index];
  if (tensor->group == TSM_NONE) return &model->globals->items[tensor->length_global].bits;
  return tsm_group_lengths(&program->groups[tensor->group], model->globals->items);
}

static int64_t longest_row(const tsm_model *model, uint32_t index) {
  const int64_t *lengths = tsm_state_lengths(model, index);
  int64_t most = 0;
  for (uint32_t row = 0; row < model->machine->program->row_count; row++) {
    if (lengths[row] > most) most = lengths[row];
  }
  return most;
}

int64_t tsm_state_bytes_in_use(const tsm_model *model, uint32_t index) {
  const tsm_state_tensor *tensor = &model->machine->program->state[index];
  int64_t size = full_bytes(model->machine->program, index);
  if (tensor->axis == TSM_NONE || !size) return size;
  return size / tensor->shape[tensor->axis] * longest_row(model, index);
}

tsm_status tsm_state_allocate(tsm_model *model, uint32_t index) {
  const tsm_program *program = model->machine->program;
  const tsm_state_tensor *tensor = &program->state[index];
  tsm_device *device = model->machine->device;
  int64_t size = full_bytes(program, index);
  if (size > device->memory_bytes) {
    return tsm_fail(TSM_RUN_ERROR, "out of memory: the state '%s' needs %s bytes, and there are %s",
                    program->state_specs[index].name, tsm_grouped(size).text,
                    tsm_grouped(device->memory_bytes).text);
  }
  tsm_placement placement = tensor->axis == TSM_NONE ? TSM_ON_DEVICE : TSM_RESERVED;
  if (tensor->keeping == TSM_DRAFTED) placement = TSM_ON_HOST;
  tsm_buffer *buffer;
  tsm_status status = device->allocate(device, placement, size, &buffer);
  if (!status) tsm_assign(global_of(model, index), tsm_reference(TSM_BUFFER, buffer));
  return status;
}

tsm_status tsm_state_restart(tsm_model *model, uint32_t index) {
  const tsm_machine *machine = model->machine;
  const tsm_state_tensor *tensor = &machine->program->state[index];
  tsm_buffer *buffer = tsm_as(TSM_BUFFER, *global_of(model, index));
  tsm_buffer *initial = tsm_as(TSM_BUFFER, machine->globals->items[tensor->global]);
  int64_t size = full_bytes(machine->program, index);
  if (initial) {
    if (initial->size < size) size = initial->size;
    return tsm_buffer_copy(machine->device, initial, size, buffer);
  }
  if (tensor->axis != TSM_NONE && tensor->keeping == TSM_IN_PLACE) return TSM_OK;
  return tsm_buffer_write(machine->device, buffer, 0, (size_t)size, NULL);
}

/* The pieces that are contiguous in the state: for each index before the axis that grows, one. */
typedef struct {
  size_t count, in_a_row;
  size_t stride,
      step; /* The bytes from one piece to the next, and from one position to the next. */
  const int64_t *lengths; /* By row. */
} runs;

static runs runs_of(const tsm_model *model, uint32_t index) {
  static const int64_t whole = 1;
  const tsm_program *program = model->machine->program;
  const tsm_state_tensor *tensor = &program->state[index];
  size_t count = 1, bytes = (size_t)full_bytes(program, index);
  if (!bytes) return (runs){0};
  if (tensor->axis == TSM_NONE) return (runs){1, 1, bytes, bytes, &whole};
  for (int32_t axis = 0; axis < tensor->axis; axis++) count *= (size_t)tensor->shape[axis];
  size_t stride = bytes / count, step = stride / (size_t)tensor->shape[tensor->axis];
  return (runs){count, count / program->row_count, stride, step, tsm_state_lengths(model, index)};
}

void tsm_state_trim(tsm_model *model, uint32_t index, uint32_t row) {
  if (model->machine->program->state[index].group == TSM_NONE) return;
  const tsm_buffer *buffer = tsm_address(*global_of(model, index));
  if (!buffer->host || buffer->placement != TSM_RESERVED) return;
  runs pieces = runs_of(model, index);
  for (size_t i = row * pieces.in_a_row; i < (row + 1) * pieces.in_a_row; i++) {
    size_t used = (size_t)pieces.lengths[row] * pieces.step;
    tsm_discard_pages(buffer->host + i * pieces.stride + used, pieces.stride - used);
  }
}

tsm_status tsm_state_clear_row(tsm_model *model, uint32_t index, uint32_t row) {
  const tsm_program *program = model->machine->program;
  if (program->state[index].axis != TSM_NONE) {
    tsm_state_trim(model, index, row);
    return TSM_OK;
  }
  int64_t size = full_bytes(program, index) / program->row_count;
  tsm_buffer *buffer = tsm_address(*global_of(model, index));
  return tsm_buffer_write(model->machine->device, buffer, row * size, (size_t)size, NULL);
}

static tsm_status move_each(tsm_device *device, tsm_buffer *buffer, runs pieces, char *packed,
                            size_t packed_stride, bool reads) {
  tsm_status status = TSM_OK;
  for (size_t i = 0; !status && i < pieces.count; i++, packed += packed_stride) {
    int64_t offset = (int64_t)(i * pieces.stride);
    size_t size = (size_t)pieces.lengths[i / pieces.in_a_row] * pieces.step;
    status = reads ? tsm_buffer_read(device, buffer, offset, size, packed)
                   : tsm_buffer_write(device, buffer, offset, size, packed);
    if (reads) memset(packed + size, 0, packed_stride - size);
  }
  return status;
}

/* Moves the part in use to `packed`, a tensor of this `shape`, or from there. */
static tsm_status move_in_use(tsm_model *model, uint32_t index, char *packed, const int64_t *shape,
                              bool reads) {
  tsm_device *device = model->machine->device;
  tsm_buffer *buffer = tsm_as(TSM_BUFFER, *global_of(model, index)), *staged;
  int32_t axis = model->machine->program->state[index].axis;
  runs pieces = runs_of(model, index);
  size_t packed_stride = pieces.step * (axis == TSM_NONE ? 1 : (size_t)shape[axis]);
  if (!packed_stride) return TSM_OK;
  if (buffer->host || pieces.count < 2 || pieces.stride - packed_stride > SKIPPED_BYTES) {
    return move_each(device, buffer, pieces, packed, packed_stride, reads);
  }
  int64_t size = (int64_t)(pieces.count * pieces.stride);
  tsm_status status = tsm_buffer_duplicate(device, buffer, size, TSM_ON_HOST, &staged);
  if (!status) status = move_each(device, staged, pieces, packed, packed_stride, reads);
  if (!status && !reads) status = tsm_buffer_copy(device, staged, size, buffer);
  tsm_object_release(staged);
  return status;
}

tsm_status tsm_state_read_one(tsm_model *model, uint32_t index, tsm_output *output) {
  const tsm_tensor_spec *spec = &model->machine->program->state_specs[index];
  const tsm_state_tensor *tensor = &model->machine->program->state[index];
  *output = (tsm_output){.dtype = spec->dtype, .rank = spec->rank};
  memcpy(output->shape, tensor->shape, (size_t)spec->rank * sizeof *output->shape);
  if (tensor->axis != TSM_NONE) output->shape[tensor->axis] = longest_row(model, index);
  tsm_device *device = model->machine->device;
  int64_t size = tsm_state_bytes_in_use(model, index);
  tsm_status status = device->allocate(device, TSM_ON_HOST, size, &output->buffer);
  if (status) return status;
  if (tensor->keeping != TSM_IN_REGISTER) {
    return move_in_use(model, index, output->buffer->host, output->shape, true);
  }
  uint64_t bits = tsm_low_bits(*global_of(model, index));
  return tsm_buffer_write(device, output->buffer, 0, (size_t)size, &bits);
}

tsm_status tsm_state_write_one(tsm_model *model, uint32_t index, const tsm_tensor *source) {
  const tsm_state_tensor *tensor = &model->machine->program->state[index];
  if (tensor->keeping == TSM_IN_REGISTER) {
    int64_t bits = tsm_from_bytes(source->data, tsm_dtype_size(source->dtype));
    tsm_assign(global_of(model, index), tsm_integer(bits));
    return TSM_OK;
  }
  if (tensor->axis != TSM_NONE && tensor->group == TSM_NONE) {
    tsm_value *length = &model->globals->items[tensor->length_global];
    tsm_assign(length, tsm_integer(source->shape[tensor->axis]));
  }
  return move_in_use(model, index, source->data, source->shape, false);
}

static bool has_type(const tsm_tensor *tensor, const tsm_tensor_spec *spec) {
  if (tensor->dtype != spec->dtype || tensor->rank != spec->rank) return false;
  for (int32_t axis = 0; axis < spec->rank; axis++) {
    if (spec->shape[axis] != TSM_DYNAMIC && spec->shape[axis] != tensor->shape[axis]) return false;
  }
  return true;
}

static tsm_status check_row_lengths(const tsm_program *program, const tsm_tensor *tensors,
                                    uint32_t index) {
  const tsm_state_tensor *own = &program->state[index];
  const int64_t *lengths = tensors[program->groups[own->group].tensor].data;
  int64_t most = tensors[index].shape[own->axis];
  for (uint32_t row = 0; row < program->row_count; row++) {
    if (lengths[row] >= 0 && lengths[row] <= most) continue;
    return tsm_fail(TSM_LOAD_ERROR, "'%s' is %s long, but its row %s has the length %s",
                    program->state_specs[index].name, tsm_decimal(most).text, tsm_decimal(row).text,
                    tsm_decimal(lengths[row]).text);
  }
  return TSM_OK;
}

static tsm_status check_length(const tsm_program *program, const tsm_tensor *tensors,
                               uint32_t index) {
  const tsm_state_tensor *own = &program->state[index];
  const char *name = program->state_specs[index].name;
  int64_t length = tensors[index].shape[own->axis], capacity = own->shape[own->axis];
  if (length > capacity) {
    return tsm_fail(TSM_LOAD_ERROR, "'%s' is %s long, past the capacity of %s", name,
                    tsm_decimal(length).text, tsm_decimal(capacity).text);
  }
  if (own->group != TSM_NONE) return check_row_lengths(program, tensors, index);
  uint32_t first = 0;
  while (program->state[first].length_global != own->length_global) first++;
  int64_t known = tensors[first].shape[program->state[first].axis];
  if (length == known) return TSM_OK;
  return tsm_fail(TSM_LOAD_ERROR, "'%s' is %s long, but '%s' is %s long", name,
                  tsm_decimal(length).text, program->state_specs[first].name,
                  tsm_decimal(known).text);
}

tsm_status tsm_state_check_fit(const tsm_program *program, const tsm_tensor *tensors) {
  tsm_status status = TSM_OK;
  for (uint32_t i = 0; !status && i < program->state_count; i++) {
    const tsm_tensor_spec *spec = &program->state_specs[i];
    status = tsm_check_tensor(&tensors[i], "state tensor", spec->name);
    if (!status && !has_type(&tensors[i], spec)) {
      status = tsm_fail(TSM_LOAD_ERROR, "'%s': ", spec->name);
      tsm_explain_mismatch(spec, &tensors[i]);
    }
    if (!status && program->state[i].axis != TSM_NONE) status = check_length(program, tensors, i);
  }
  return status;
}

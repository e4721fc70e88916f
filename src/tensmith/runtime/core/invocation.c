/* The host program takes each tensor as a buffer and then the sizes of its dynamic axes, or else as
 * a scalar's integer. It returns its outputs in the same way. */
#include "invocation.h"

#include "failure.h"
#include "integer.h"
#include "tensor.h"

/* Outputs have always had this from the allocator, so kernels may count on it. */
#define OUTPUT_ALIGNMENT 16

static const tsm_signature *signature_of(const tsm_invocation *call) {
  return &call->model->machine->program->signatures[call->entry];
}

static const tsm_entry *entry_of(const tsm_invocation *call) {
  return &call->model->machine->program->entries[call->entry];
}

static int64_t bytes_of(const tsm_tensor *tensor) {
  return tsm_size_of(tensor->dtype, tensor->rank, tensor->shape);
}

/* On the way in */

static tsm_status flatten_inputs(const tsm_invocation *call, tsm_value *next) {
  for (uint32_t i = 0; i < signature_of(call)->input_count; i++) {
    const tsm_tensor *input = &call->inputs[i];
    if (entry_of(call)->inputs[i].is_scalar) {
      *next++ = tsm_integer(tsm_from_bytes(input->data, tsm_dtype_size(input->dtype)));
      continue;
    }
    tsm_handle handle = {.pointer = call->input_handles ? call->input_handles[i] : NULL};
    const void *host = call->are_resident && call->are_resident[i] ? NULL : input->data;
    tsm_buffer *buffer;
    tsm_status status = tsm_buffer_wrap(TSM_BORROWED, bytes_of(input), host, handle, &buffer);
    if (status) return status;
    *next++ = tsm_reference(TSM_BUFFER, buffer);
    const int64_t *declared = signature_of(call)->inputs[i].shape;
    for (int32_t axis = 0; axis < input->rank; axis++) {
      if (declared[axis] == TSM_DYNAMIC) *next++ = tsm_integer(input->shape[axis]);
    }
  }
  return TSM_OK;
}

static bool overlap(const tsm_tensor *one, const tsm_tensor *other) {
  uint64_t start = (uintptr_t)one->data, other_start = (uintptr_t)other->data;
  return start < other_start + (uint64_t)bytes_of(other) &&
         other_start < start + (uint64_t)bytes_of(one);
}

/* Kernels write straight to the caller's memory, unless they may still have to read it. */
static tsm_destination destination_of(const tsm_invocation *call, const tsm_tensor *output) {
  bool is_usable = output->data && (uintptr_t)output->data % OUTPUT_ALIGNMENT == 0;
  for (uint32_t i = 0; is_usable && i < signature_of(call)->input_count; i++) {
    is_usable = !overlap(output, &call->inputs[i]);
  }
  return is_usable ? (tsm_destination){output->data, bytes_of(output)} : (tsm_destination){0};
}

static tsm_status offer_destinations(const tsm_invocation *call, tsm_context *context) {
  uint32_t count = call->own_outputs ? signature_of(call)->output_count : 0;
  while (count && !call->own_outputs[count - 1].data) count--;
  if (!count) return TSM_OK;
  tsm_destination *next = tsm_allocate(entry_of(call)->result_count * sizeof *next, TSM_PLAIN);
  if (!next) return tsm_out_of_memory();
  context->destinations = next;
  for (uint32_t i = 0; i < count; i++) {
    const tsm_tensor_spec *spec = &signature_of(call)->outputs[i];
    *next++ = destination_of(call, &call->own_outputs[i]);
    for (int32_t axis = 0; axis < spec->rank; axis++) {
      if (spec->shape[axis] == TSM_DYNAMIC) *next++ = (tsm_destination){0};
    }
  }
  context->destination_count = (uint32_t)(next - context->destinations);
  return TSM_OK;
}

/* On the way out */

static tsm_status refuse_shape(const tsm_tensor_spec *spec, const tsm_value *dynamic_sizes) {
  tsm_fail(TSM_RUN_ERROR, "output '%s' has the impossible shape (", spec->name);
  for (int32_t axis = 0; axis < spec->rank; axis++) {
    bool is_dynamic = spec->shape[axis] == TSM_DYNAMIC;
    tsm_value size = is_dynamic ? *dynamic_sizes++ : tsm_integer(spec->shape[axis]);
    tsm_explain("%s%s", axis ? ", " : "", tsm_spell(size, false).text);
  }
  tsm_explain("%s)", spec->rank == 1 ? "," : "");
  return TSM_RUN_ERROR;
}

static bool applies(const tsm_squeeze *squeeze, const tsm_tensor *inputs) {
  for (uint32_t i = 0; i < squeeze->size_count; i++) {
    tsm_axis_size wanted = squeeze->sizes[i];
    if (inputs[wanted.input].shape[wanted.axis] != wanted.size) return false;
  }
  return true;
}

static void squeeze_output(const tsm_port *port, const tsm_tensor *inputs, tsm_output *output) {
  const tsm_squeeze *squeeze = port->squeezes, *end = squeeze + port->squeeze_count;
  while (squeeze < end && !applies(squeeze, inputs)) squeeze++;
  if (squeeze == end) return;
  int32_t kept = 0;
  for (int32_t axis = 0; axis < output->rank; axis++) {
    if (!squeeze->lacks[axis]) output->shape[kept++] = output->shape[axis];
  }
  output->rank = kept;
}

/* Whether output number `index` can be `result` itself, and need not be a copy. */
static bool can_give_away(const tsm_invocation *call, uint32_t index, tsm_value result) {
  const tsm_buffer *buffer = tsm_address(result);
  if (!result.is_counted || buffer->object.references > 1) return false;
  if (buffer->placement != TSM_BORROWED) {
    return buffer->placement == tsm_output_placement(call->keeps_outputs);
  }
  return call->own_outputs && buffer->host && buffer->host == call->own_outputs[index].data;
}

static tsm_status fill_output(tsm_invocation *call, uint32_t index, tsm_value result,
                              int64_t size) {
  tsm_device *device = call->model->machine->device;
  tsm_buffer **own = &call->outputs[index].buffer, *buffer = tsm_as(TSM_BUFFER, result);
  tsm_placement placement = tsm_output_placement(call->keeps_outputs);
  if (entry_of(call)->outputs[index].is_scalar) {
    uint64_t bits = tsm_low_bits(result);
    tsm_status status = device->allocate(device, placement, size, own);
    return status ? status : tsm_buffer_write(device, *own, 0, (size_t)size, &bits);
  }
  if (!buffer || buffer->size < size) return tsm_damaged("an output is smaller than its shape");
  if (!can_give_away(call, index, result)) {
    return tsm_buffer_duplicate(device, buffer, size, placement, own);
  }
  *own = tsm_object_retain(buffer);
  return TSM_OK;
}

static tsm_status unflatten_outputs(tsm_invocation *call, const tsm_tuple *results) {
  if (results->count != entry_of(call)->result_count) return tsm_damaged("it lacks an output");
  call->outputs = tsm_outputs_create(signature_of(call)->output_count);
  if (!call->outputs) return tsm_out_of_memory();
  const tsm_value *next = results->items;
  for (uint32_t i = 0; i < signature_of(call)->output_count; i++) {
    const tsm_tensor_spec *spec = &signature_of(call)->outputs[i];
    const tsm_value *result = next++;
    tsm_output *output = &call->outputs[i];
    output->dtype = spec->dtype;
    output->rank = spec->rank;
    for (int32_t axis = 0; axis < spec->rank; axis++) {
      bool is_dynamic = spec->shape[axis] == TSM_DYNAMIC;
      output->shape[axis] = is_dynamic ? tsm_clamped(*next++) : spec->shape[axis];
    }
    int64_t size = tsm_size_of(output->dtype, output->rank, output->shape);
    tsm_status status =
        size < 0 ? refuse_shape(spec, result + 1) : fill_output(call, i, *result, size);
    if (status) return status;
    squeeze_output(&entry_of(call)->outputs[i], call->inputs, output);
  }
  return TSM_OK;
}

tsm_status tsm_invoke(tsm_invocation *call) {
  tsm_machine *machine = call->model->machine;
  const tsm_entry *entry = entry_of(call);
  tsm_status status = tsm_check_inputs(machine->program, call->entry, call->inputs);
  if (status) return status;
  tsm_context context = {.machine = machine,
                         .globals = machine->globals->items,
                         .keeps_outputs = call->keeps_outputs,
                         .interrupter = {.poll = call->poll},
                         .observer = call->observer};
  tsm_tuple *arguments = tsm_tuple_create(NULL, entry->argument_count), *results = NULL;
  status = arguments ? flatten_inputs(call, arguments->items) : tsm_out_of_memory();
  if (!status) status = offer_destinations(call, &context);
  if (!status && entry->uses_state) {
    status = tsm_draft_begin(call->model, entry, call->inputs, &context, &call->draft);
  }
  if (!status) {
    status = tsm_interpret(&context, entry->function, arguments->items, arguments->count, &results);
    tsm_arenas_end_call(&machine->arenas);
  }
  if (!status) status = tsm_draft_settle(&call->draft);
  if (!status) status = unflatten_outputs(call, results);
  tsm_object_release(results);
  tsm_object_release(arguments);
  tsm_free(context.destinations);
  return status;
}

void tsm_invocation_end(tsm_invocation *call, bool has_succeeded) {
  tsm_draft_end(&call->draft, has_succeeded);
  tsm_outputs_free(call->outputs, signature_of(call)->output_count);
}

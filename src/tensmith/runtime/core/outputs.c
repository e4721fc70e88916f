#include "outputs.h"

#include <string.h>

#include "failure.h"
#include "tensor.h"

tsm_output *tsm_outputs_create(uint32_t count) {
  tsm_output *outputs = tsm_allocate(count * sizeof *outputs, TSM_PLAIN);
  for (uint32_t i = 0; outputs && i < count; i++) outputs[i].buffer = NULL;
  return outputs;
}

void tsm_outputs_free(tsm_output *outputs, uint32_t count) {
  for (uint32_t i = 0; outputs && i < count; i++) tsm_object_release(outputs[i].buffer);
  tsm_free(outputs);
}

tsm_status tsm_check_outputs(const tsm_tensor *tensors, size_t count, const tsm_tensor_spec *specs,
                             uint32_t expected, const char *role) {
  tsm_status status = tsm_check_count(tensors, count, specs, expected, role);
  for (uint32_t i = 0; !status && i < count; i++) {
    if (tensors[i].data) status = tsm_check_tensor(&tensors[i], role, specs[i].name);
  }
  return status;
}

static uint64_t seal_of(const void *data) { return (uintptr_t)data ^ 0x74656E736D697468; }

/* The shape ends where the seal begins, and that ends where the data begins. */
static tsm_tensor hand_over(tsm_output *output) {
  char *data = output->buffer->host;
  tsm_label *label = (tsm_label *)(void *)data - 1;
  int64_t *shape = label->shape + TSM_MOST_AXES - output->rank;
  memcpy(shape, output->shape, (size_t)output->rank * sizeof *shape);
  label->seal = seal_of(data);
  output->buffer = NULL;
  return (tsm_tensor){output->dtype, output->rank, shape, data};
}

/* The seal is read only if it lies right between the shape and the data, where it cannot fault. */
static bool was_handed_over(const tsm_tensor *tensor) {
  uintptr_t shape_end = (uintptr_t)tensor->shape + (uintptr_t)tensor->rank * sizeof(int64_t);
  if (!tensor->shape || shape_end + sizeof(uint64_t) != (uintptr_t)tensor->data) return false;
  return ((const uint64_t *)tensor->data)[-1] == seal_of(tensor->data);
}

void tsm_release(tsm_tensor *outputs, size_t count) {
  for (size_t i = 0; outputs && i < count; i++) {
    if (!was_handed_over(&outputs[i])) continue;
    ((tsm_label *)outputs[i].data)[-1].seal = 0;
    tsm_object_release(tsm_buffer_at(outputs[i].data));
    outputs[i] = (tsm_tensor){0};
  }
}

static bool can_hold(const tsm_tensor *tensor, const tsm_output *output) {
  if (tensor->dtype != output->dtype || tensor->rank != output->rank) return false;
  for (int32_t axis = 0; axis < output->rank; axis++) {
    if (tensor->shape[axis] != output->shape[axis]) return false;
  }
  return true;
}

tsm_status tsm_deliver(tsm_output *outputs, const tsm_tensor_spec *specs, uint32_t count,
                       tsm_tensor *tensors, const char *role) {
  for (uint32_t i = 0; i < count; i++) {
    const tsm_output *output = &outputs[i];
    if (!tensors[i].data || can_hold(&tensors[i], output)) continue;
    tsm_fail(TSM_INPUT_ERROR, "%s '%s': ", role, specs[i].name);
    tsm_tensor_spec result = {.dtype = output->dtype, .rank = output->rank, .shape = output->shape};
    tsm_explain_mismatch(&result, &tensors[i]);
    return TSM_INPUT_ERROR;
  }
  for (uint32_t i = 0; i < count; i++) {
    tsm_output *output = &outputs[i];
    if (!tensors[i].data) {
      tensors[i] = hand_over(output);
    } else if (tensors[i].data != output->buffer->host) {
      size_t size = (size_t)tsm_size_of(output->dtype, output->rank, output->shape);
      memcpy(tensors[i].data, output->buffer->host, size);
    }
  }
  return TSM_OK;
}

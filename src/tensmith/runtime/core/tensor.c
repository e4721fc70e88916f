#include "tensor.h"

#include <string.h>

#include "failure.h"
#include "integer.h"

/* NumPy refuses more, even beside an axis of length 0. */
#define MOST_ELEMENTS (INT64_C(1) << 58)

int64_t tsm_size_of(tsm_dtype dtype, int32_t rank, const int64_t *shape) {
  int64_t elements = 1, element_bytes = (int64_t)tsm_dtype_size(dtype);
  for (int32_t axis = 0; axis < rank; axis++) {
    if (shape[axis] == 0) {
      element_bytes = 0;
    } else if (shape[axis] < 0 || __builtin_mul_overflow(elements, shape[axis], &elements)) {
      return -1;
    }
  }
  return elements > MOST_ELEMENTS ? -1 : elements * element_bytes;
}

bool tsm_is_aligned(const tsm_tensor *tensor) {
  bool is_complex = tensor->dtype == TSM_COMPLEX64 || tensor->dtype == TSM_COMPLEX128;
  size_t alignment = tsm_dtype_size(tensor->dtype) / (is_complex ? 2 : 1);
  return !alignment || ((uintptr_t)tensor->data & (alignment - 1)) == 0;
}

static const char *fault_of(const tsm_tensor *tensor) {
  if (tensor->rank < 0 || tensor->rank > TSM_MOST_AXES) return "its rank is not from 0 to 64";
  if (tensor->rank && !tensor->shape) return "its shape is NULL";
  int64_t size = tsm_size_of(tensor->dtype, tensor->rank, tensor->shape);
  if (size < 0 || (uint64_t)size > SIZE_MAX) return "its shape is negative, or too large";
  if (size && !tensor->data) return "its data is NULL";
  if (size && !tsm_is_aligned(tensor)) return "its data is not aligned for its type";
  return NULL;
}

tsm_status tsm_check_tensor(const tsm_tensor *tensor, const char *role, const char *name) {
  const char *fault = fault_of(tensor);
  return fault ? tsm_fail(TSM_INPUT_ERROR, "%s '%s': %s", role, name, fault) : TSM_OK;
}

tsm_status tsm_check_count(const tsm_tensor *tensors, size_t count, const tsm_tensor_spec *specs,
                           uint32_t expected, const char *role) {
  if (count && !tensors) return tsm_fail(TSM_INPUT_ERROR, "the %ss are NULL", role);
  if (count == expected) return TSM_OK;
  if (count > expected) {
    tsm_fail(TSM_INPUT_ERROR, "too many %ss", role);
  } else {
    tsm_fail(TSM_INPUT_ERROR, "missing %s '%s'", role, specs[count].name);
    for (size_t i = count + 1; i < expected; i++) tsm_explain(", '%s'", specs[i].name);
  }
  tsm_explain(": expected %s, got %s; the model %s (", tsm_decimal(expected).text,
              tsm_decimal((int64_t)count).text, strcmp(role, "input") == 0 ? "takes" : "has");
  for (const tsm_tensor_spec *spec = specs; spec < specs + expected; spec++) {
    tsm_explain("%s%s: ", spec > specs ? ", " : "", spec->name);
    tsm_explain_type(spec->dtype, spec->rank, spec->shape, spec->axis_names);
  }
  tsm_explain(")");
  return TSM_INPUT_ERROR;
}

static tsm_status mismatch(const tsm_tensor_spec *spec, const tsm_tensor *input) {
  tsm_fail(TSM_INPUT_ERROR, "input '%s': ", spec->name);
  tsm_explain_mismatch(spec, input);
  return TSM_INPUT_ERROR;
}

static tsm_status check_input(const tsm_tensor_spec *spec, const tsm_tensor *input) {
  tsm_status status = tsm_check_tensor(input, "input", spec->name);
  if (status) return status;
  if (input->dtype != spec->dtype) return mismatch(spec, input);
  if (input->rank != spec->rank) {
    status = mismatch(spec, input);
    tsm_explain(": its rank is %s, not %s", tsm_decimal(input->rank).text,
                tsm_decimal(spec->rank).text);
  }
  for (int32_t axis = 0; !status && axis < spec->rank; axis++) {
    if (spec->shape[axis] == TSM_DYNAMIC || spec->shape[axis] == input->shape[axis]) continue;
    status = mismatch(spec, input);
    tsm_explain(": axis %s is %s, not %s", tsm_decimal(axis).text,
                tsm_decimal(input->shape[axis]).text, tsm_decimal(spec->shape[axis]).text);
  }
  return status;
}

static tsm_status check_agreement(tsm_agreement pair, const tsm_tensor_spec *specs,
                                  const tsm_tensor *inputs) {
  int64_t known = inputs[pair.first_input].shape[pair.first_axis];
  int64_t size = inputs[pair.input].shape[pair.axis];
  if (size == known) return TSM_OK;
  return tsm_fail(TSM_INPUT_ERROR,
                  "dimension '%s' is %s in input '%s' (axis %s), but %s in input '%s' (axis %s)",
                  specs[pair.input].axis_names[pair.axis], tsm_decimal(known).text,
                  specs[pair.first_input].name, tsm_decimal(pair.first_axis).text,
                  tsm_decimal(size).text, specs[pair.input].name, tsm_decimal(pair.axis).text);
}

tsm_status tsm_check_inputs(const tsm_program *program, uint32_t entry, const tsm_tensor *inputs) {
  const tsm_signature *signature = &program->signatures[entry];
  const tsm_entry *details = &program->entries[entry];
  tsm_status status = TSM_OK;
  for (uint32_t i = 0; !status && i < signature->input_count; i++) {
    status = check_input(&signature->inputs[i], &inputs[i]);
  }
  for (uint32_t i = 0; !status && i < details->agreement_count; i++) {
    status = check_agreement(details->agreements[i], signature->inputs, inputs);
  }
  return status;
}

/* The functions of tensmith.h that find entry points, call them, and describe the model. */
#include <string.h>

#include "failure.h"
#include "invocation.h"
#include "tensor.h"

static const tsm_program *program_of(const tsm_model *model) {
  static const tsm_program nothing;
  return model ? model->machine->program : &nothing;
}

const tsm_signature *tsm_signatures(const tsm_model *model, size_t *count) {
  if (count) *count = program_of(model)->entry_count;
  return program_of(model)->signatures;
}

const tsm_metadata_entry *tsm_metadata(const tsm_model *model, size_t *count) {
  if (count) *count = program_of(model)->metadata_count;
  return program_of(model)->metadata;
}

const tsm_tensor_spec *tsm_state_specs(const tsm_model *model, size_t *count) {
  if (count) *count = program_of(model)->state_count;
  return program_of(model)->state_specs;
}

const tsm_signature *tsm_find_signature(const tsm_model *model, const char *function) {
  if (tsm_check_model(model)) return NULL;
  size_t count;
  const tsm_signature *all = tsm_signatures(model, &count);
  if (!function && count == 1) return all;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(all[i].name, function ? function : "main") == 0) return &all[i];
  }
  tsm_fail(TSM_INPUT_ERROR, "the model has no entry point '%s'; it has %s",
           function ? function : "main", count ? "" : "none");
  for (size_t i = 0; i < count; i++) tsm_explain("%s'%s'", i ? ", " : "", all[i].name);
  return NULL;
}

tsm_status tsm_call(tsm_model *model, const char *function, const tsm_tensor *inputs,
                    size_t input_count, tsm_tensor *outputs, size_t output_count) {
  const tsm_signature *signature = tsm_find_signature(model, function);
  if (!signature) return TSM_INPUT_ERROR;
  const tsm_tensor_spec *specs = signature->outputs;
  uint32_t count = signature->output_count;
  tsm_status status =
      tsm_check_count(inputs, input_count, signature->inputs, signature->input_count, "input");
  if (!status) status = tsm_check_outputs(outputs, output_count, specs, count, "output");
  if (status) return status;
  tsm_invocation call = {.model = model,
                         .entry = (uint32_t)(signature - program_of(model)->signatures),
                         .inputs = inputs,
                         .own_outputs = outputs};
  status = tsm_invoke(&call);
  if (!status) status = tsm_deliver(call.outputs, specs, count, outputs, "output");
  tsm_invocation_end(&call, !status);
  return status;
}

tsm_status tsm_save_state(tsm_model *model, tsm_tensor *tensors, size_t tensor_count) {
  const tsm_tensor_spec *specs = program_of(model)->state_specs;
  uint32_t count = program_of(model)->state_count;
  tsm_status status = tsm_check_model(model);
  if (!status) status = tsm_check_outputs(tensors, tensor_count, specs, count, "state tensor");
  if (status) return status;
  tsm_output *copies = tsm_outputs_create(count);
  status = copies ? tsm_state_read(model, copies) : tsm_out_of_memory();
  if (!status) status = tsm_deliver(copies, specs, count, tensors, "state tensor");
  tsm_outputs_free(copies, count);
  return status;
}

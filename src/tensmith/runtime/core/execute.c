/* Runs a recording: checks its table, and keeps track of whether it may have overwritten state. */
#include "failure.h"
#include "integer.h"
#include "operations.h"
#include "recording.h"

enum { RECORDING = 1, SLOT_COUNT, TABLE };

static tsm_status check_slot(const tsm_execution *execution, uint32_t slot) {
  int64_t needed = execution->recording->slots[slot].bytes;
  const tsm_buffer *buffer =
      slot < execution->slot_count ? tsm_as(TSM_BUFFER, execution->table[slot]) : NULL;
  if (needed < 0 || (buffer && buffer->size >= needed)) return TSM_OK;
  tsm_fail(TSM_RUN_ERROR, "slot %s of the binding table ", tsm_decimal(slot).text);
  if (buffer) {
    tsm_explain("holds %s bytes, but the commands use %s", tsm_decimal(buffer->size).text,
                tsm_decimal(needed).text);
  } else {
    tsm_explain("is empty, but the commands use it");
  }
  return TSM_RUN_ERROR;
}

static tsm_status check_arguments(const tsm_execution *execution) {
  for (uint32_t slot = 0; slot < execution->recording->slot_count; slot++) {
    tsm_status status = check_slot(execution, slot);
    if (status) return status;
  }
  for (uint32_t i = 0; i < execution->parameter_count; i++) {
    if (execution->parameters[i].kind == TSM_INTEGER) continue;
    return tsm_fail(TSM_RUN_ERROR, "a parameter is a signed 64-bit integer, got %s",
                    tsm_spell(execution->parameters[i], false).text);
  }
  return TSM_OK;
}

/* How many dispatches come before any that writes to a watched buffer, or TSM_NEVER. */
static int64_t first_loss(const tsm_execution *execution) {
  int64_t first = TSM_NEVER;
  for (uint32_t slot = 0; slot < execution->recording->slot_count; slot++) {
    int64_t write = execution->recording->slots[slot].first_write;
    if (write >= first) continue;
    const tsm_buffer *buffer = tsm_address(execution->table[slot]);
    if (buffer->is_watched) first = write;
  }
  return first;
}

static void explain_failure(const tsm_program *program, int32_t failure) {
  if (failure > 0 && (uint32_t)failure <= program->failure_count) {
    tsm_fail(TSM_RUN_ERROR, "%s", program->failures[failure - 1]);
  } else {
    tsm_fail(TSM_RUN_ERROR, "a kernel reported failure %s", tsm_decimal(failure).text);
  }
}

static tsm_status submit(tsm_context *context, tsm_execution *execution) {
  bool has_state_to_lose = context->has_lost_state && !*context->has_lost_state;
  int64_t loss = has_state_to_lose ? first_loss(execution) : TSM_NEVER;
  if (loss != TSM_NEVER) {
    *context->has_lost_state = true;
    execution->checkpoint = loss;
  }
  tsm_device *device = context->machine->device;
  tsm_status status = device->execute(device, execution);
  if (execution->failure) {
    if (loss != TSM_NEVER) *context->has_lost_state = loss < execution->begun;
    explain_failure(context->machine->program, execution->failure);
  }
  for (uint32_t slot = 0; slot < execution->slot_count; slot++) {
    tsm_buffer *buffer = tsm_as(TSM_BUFFER, execution->table[slot]);
    if (buffer && buffer->is_blank) buffer->is_blank = false; /* Other threads read weights. */
  }
  return status;
}

static tsm_status submit_observed(tsm_context *context, tsm_execution *execution) {
  const tsm_recording *recording = execution->recording;
  execution->times = tsm_allocate(2 * sizeof(int64_t) * recording->dispatch_count, TSM_PLAIN);
  if (!execution->times) return tsm_out_of_memory();
  int64_t submitted_ns = tsm_now_ns();
  tsm_observer observer = context->observer;
  tsm_status status = submit(context, execution);
  if (!status)
    status = observer.observe(observer.subject, recording, submitted_ns, execution->times);
  tsm_free(execution->times);
  return status;
}

tsm_status tsm_execute(tsm_context *context, tsm_operation *op) {
  const tsm_recording *recording = tsm_address(op->operands[RECORDING]);
  uint64_t slot_count = (uint64_t)op->operands[SLOT_COUNT].bits;
  if (!recording->handle.pointer || slot_count > op->count - TABLE) {
    return tsm_damaged("it runs an unfinished recording, or lacks the table for one");
  }
  tsm_execution execution = {.recording = recording,
                             .table = op->operands + TABLE,
                             .parameters = op->operands + TABLE + slot_count,
                             .slot_count = (uint32_t)slot_count,
                             .parameter_count = op->count - TABLE - (uint32_t)slot_count,
                             .checkpoint = TSM_NONE,
                             .interrupter = &context->interrupter};
  tsm_status status = check_arguments(&execution);
  if (!status) status = tsm_check_interrupt(&context->interrupter);
  if (status) return status;
  return context->observer.observe ? submit_observed(context, &execution)
                                   : submit(context, &execution);
}

#include "cpu_device.h"

#include <string.h>

#include "buffer.h"
#include "failure.h"
#include "integer.h"
#include "recording.h"

#define TRANSFER_BYTES_PER_WORKGROUP (256 << 10)

static void tally(_Atomic int64_t *total, int64_t amount) {
  atomic_fetch_add_explicit(total, amount, memory_order_relaxed);
}

static tsm_queue *queue_of(tsm_device *device) { return ((tsm_cpu_device *)device)->queue; }

static tsm_status cpu_allocate(tsm_device *self, tsm_placement placement, int64_t size,
                               tsm_buffer **buffer) {
  if (placement == TSM_ON_HOST) {
    bool has_label = ((tsm_cpu_device *)self)->labels_outputs;
    return tsm_buffer_create(placement, size, TSM_ALIGNED, has_label, buffer);
  }
  tsm_memory_kind kind = placement == TSM_RESERVED ? TSM_SPARSE : TSM_DENSE;
  tsm_status status = tsm_buffer_create(placement, size, kind, false, buffer);
  if (status) return status;
  tally(&queue_of(self)->buffers_allocated, 1);
  tally(&queue_of(self)->bytes_allocated, size);
  return TSM_OK;
}

static tsm_status cpu_import_weight(tsm_device *self, uint32_t number, tsm_buffer **buffer) {
  tsm_weight weight = ((tsm_cpu_device *)self)->weights[number];
  return tsm_buffer_wrap(TSM_ON_DEVICE, (int64_t)weight.size, weight.data, (tsm_handle){0}, buffer);
}

/* Recording */

/* A recording in the form that replay.h describes. */
typedef struct {
  const tsm_command *end;
  uint32_t most_bindings;
  int64_t words[];
} replayable;

/* A transfer's constants are its length, and a fill's pattern. */
static uint32_t constant_count(const tsm_step *step) {
  return step->opcode == TSM_OP_DISPATCH ? step->constant_count : 2;
}

/* Each command ends before the next starts, so a barrier takes none. */
static size_t command_bytes(const tsm_step *step) {
  if (step->opcode == TSM_OP_BARRIER) return 0;
  return sizeof(tsm_command) + constant_count(step) * sizeof(int64_t) +
         step->binding_count * sizeof(tsm_ref);
}

static void encode_dispatch(const tsm_step *step, tsm_command *command) {
  const tsm_entry_point *entry_points = step->executable->handle.pointer;
  command->kernel = (intptr_t)entry_points[step->ordinal].kernel;
  command->scratch_bytes = (int64_t)entry_points[step->ordinal].scratch_bytes;
  memcpy(command->grid, step->grid, sizeof command->grid);
  memcpy(command->constants, step->constants, step->constant_count * sizeof(int64_t));
}

static uint32_t repeated(int64_t pattern, int64_t size) {
  if (size == 1) return (uint8_t)pattern * 0x01010101u;
  return size == 2 ? (uint16_t)pattern * 0x00010001u : (uint32_t)pattern;
}

static void encode_transfer(const tsm_step *step, tsm_command *command) {
  tsm_binding target = step->bindings[step->binding_count - 1];
  bool is_fill = step->opcode == TSM_OP_FILL, is_rest = target.length < 0 && target.buffer;
  int64_t length = is_rest ? target.buffer->size - target.offset : target.length;
  command->kernel = (intptr_t)(is_fill ? tsm_fill : tsm_copy);
  command->grid[0] = length > 0 ? (length - 1) / TRANSFER_BYTES_PER_WORKGROUP + 1 : length;
  command->constants[0] = length;
  command->constants[1] = is_fill ? repeated(step->constants[0], step->constants[1]) : 0;
}

static void encode(const tsm_step *step, tsm_command *command) {
  *command = (tsm_command){.grid = {1, 1, 1},
                           .constant_count = constant_count(step),
                           .binding_count = step->binding_count};
  if (step->opcode == TSM_OP_DISPATCH) {
    encode_dispatch(step, command);
  } else {
    encode_transfer(step, command);
  }
  tsm_ref *refs = (tsm_ref *)(command->constants + command->constant_count);
  for (uint32_t i = 0; i < step->binding_count; i++) {
    tsm_binding binding = step->bindings[i];
    refs[i] = binding.buffer
                  ? (tsm_ref){TSM_NO_SLOT, (intptr_t)binding.buffer->host + binding.offset}
                  : (tsm_ref){binding.slot, binding.offset};
  }
}

static tsm_status cpu_record(tsm_device *self, tsm_recording *recording) {
  size_t size = sizeof(replayable);
  for (const tsm_step *step = recording->first; step; step = step->next) {
    size += command_bytes(step);
  }
  replayable *commands = tsm_allocate(size, TSM_PLAIN);
  if (!commands) return tsm_out_of_memory();
  *commands = (replayable){0};
  int64_t *next = commands->words;
  for (const tsm_step *step = recording->first; step; step = step->next) {
    if (step->opcode == TSM_OP_BARRIER) continue;
    encode(step, (tsm_command *)next);
    next += command_bytes(step) / sizeof *next;
    if (step->binding_count > commands->most_bindings) {
      commands->most_bindings = step->binding_count;
    }
  }
  commands->end = (tsm_command *)next;
  recording->handle = (tsm_handle){commands, tsm_free};
  tally(&queue_of(self)->command_buffers_recorded, 1);
  return TSM_OK;
}

/* Running */

static tsm_status replay(tsm_queue *queue, tsm_execution *execution, tsm_submission *submission) {
  int64_t budget_ns = execution->interrupter->poll ? TSM_POLL_EVERY_NS : TSM_NO_BUDGET;
  tsm_outcome outcome;
  while ((outcome = tsm_replay(queue->pool, submission, budget_ns)) == TSM_PAUSED) {
    tsm_status status = execution->interrupter->poll();
    if (status) return status;
  }
  tally(&queue->submissions, 1);
  execution->failure = submission->status;
  execution->begun = submission->begun;
  switch (outcome) {
    case TSM_KERNEL_FAILED: return TSM_RUN_ERROR;
    case TSM_OUT_OF_MEMORY: return tsm_fail(TSM_RUN_ERROR, "out of memory for a kernel's scratch");
    case TSM_GRID_TOO_LARGE:
      return tsm_fail(TSM_RUN_ERROR, "a grid has from 0 to %s workgroups",
                      tsm_decimal(UINT32_MAX).text);
    default: tally(&queue->dispatches_run, execution->recording->dispatch_count); return TSM_OK;
  }
}

/* The replay has timed transfers too. */
static void report_times(const tsm_execution *execution, const int64_t *times) {
  int64_t *next = execution->times;
  for (const tsm_step *step = execution->recording->first; step; step = step->next) {
    if (step->opcode == TSM_OP_DISPATCH) {
      *next++ = times[0];
      *next++ = times[1];
    }
    if (step->opcode != TSM_OP_BARRIER) times += 2;
  }
}

static tsm_status cpu_execute(tsm_device *self, tsm_execution *execution) {
  const replayable *commands = execution->recording->handle.pointer;
  size_t time_count = 0, pointer_count = execution->slot_count + commands->most_bindings;
  if (execution->times) {
    for (const tsm_step *s = execution->recording->first; s; s = s->next) time_count += 2;
  }
  size_t word_count = execution->parameter_count + time_count;
  int64_t *words = tsm_allocate((word_count + pointer_count) * sizeof *words, TSM_PLAIN);
  if (!words) return tsm_out_of_memory();
  int64_t *times = execution->times ? words + execution->parameter_count : NULL;
  void **slots = (void **)(words + word_count);
  for (uint32_t i = 0; i < execution->parameter_count; i++) {
    words[i] = execution->parameters[i].bits;
  }
  for (uint32_t i = 0; i < execution->slot_count; i++) {
    const tsm_buffer *buffer = tsm_as(TSM_BUFFER, execution->table[i]);
    slots[i] = buffer ? buffer->host : NULL;
  }
  tsm_submission submission = {.next = (const tsm_command *)commands->words,
                               .end = commands->end,
                               .slots = slots,
                               .bindings = slots + execution->slot_count,
                               .parameters = words,
                               .times = times};
  tsm_status status = replay(queue_of(self), execution, &submission);
  if (times && !status) report_times(execution, times);
  tsm_free(words);
  return status;
}

void tsm_cpu_device_init(tsm_cpu_device *cpu, int64_t memory_bytes) {
  cpu->device.memory_bytes = memory_bytes;
  cpu->device.shares_host_memory = true;
  cpu->device.allocate = cpu_allocate;
  cpu->device.import_weight = cpu_import_weight;
  cpu->device.record = cpu_record;
  cpu->device.execute = cpu_execute;
}

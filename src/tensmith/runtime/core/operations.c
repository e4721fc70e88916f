#include "operations.h"

#include "failure.h"
#include "integer.h"
#include "memo.h"
#include "recording.h"

static tsm_status yield_object(tsm_operation *op, tsm_kind kind, void *object) {
  if (!object) return tsm_out_of_memory();
  op->result = tsm_reference(kind, object);
  return TSM_OK;
}

/* A call that cuts a length back will write over rows that are in use. */
static void watch_what_grows_with(tsm_context *context, int64_t length_global) {
  const tsm_program *program = context->machine->program;
  for (uint32_t i = 0; i < program->state_count; i++) {
    const tsm_state_tensor *tensor = &program->state[i];
    if (tensor->length_global != length_global || tensor->keeping != TSM_IN_PLACE) continue;
    tsm_buffer *buffer = tsm_as(TSM_BUFFER, context->globals[tensor->global]);
    if (buffer) buffer->is_watched = true;
  }
}

static tsm_status store_global(tsm_context *context, tsm_operation *op) {
  tsm_value *global = &context->globals[op->operands[0].bits], value = op->operands[1];
  if (context->has_lost_state && value.kind == TSM_INTEGER && value.bits < global->bits) {
    watch_what_grows_with(context, op->operands[0].bits);
  }
  tsm_assign(global, tsm_share(value));
  return TSM_OK;
}

static tsm_status assert_condition(tsm_context *context, tsm_operation *op) {
  (void)context;
  if (op->operands[0].bits) return TSM_OK;
  tsm_status status = tsm_fail(op->operands[1].bits ? TSM_INPUT_ERROR : TSM_RUN_ERROR, "%s", "");
  for (uint32_t i = 2; i < op->count; i++) {
    const char *text = tsm_as(TSM_TEXT, op->operands[i]);
    tsm_explain("%s", text ? text : tsm_spell(op->operands[i], false).text);
  }
  return status;
}

static tsm_status create_memo(tsm_context *context, tsm_operation *op) {
  return yield_object(op, TSM_MEMO, tsm_memo_create(op->operands[0].bits, &context->machine->lock));
}

/* A machine has one device, and that has one cache of executables, so one value stands for both. */
static tsm_status get_device(tsm_context *context, tsm_operation *op) {
  op->result = (tsm_value){.kind = TSM_DEVICE, .bits = (intptr_t)context->machine->device};
  return TSM_OK;
}

static tsm_status create_layout(tsm_context *context, tsm_operation *op) {
  (void)context;
  return yield_object(op, TSM_TUPLE, tsm_tuple_create(op->operands + 1, op->count - 1));
}

static void finalize_executable(tsm_object *self) {
  tsm_executable *executable = (tsm_executable *)self;
  tsm_handle_close(executable->handle);
  tsm_object_release(executable->layouts);
}

static tsm_status prepare(tsm_context *context, tsm_operation *op) {
  tsm_executable *executable = tsm_object_create(sizeof *executable, finalize_executable);
  tsm_status status = yield_object(op, TSM_EXECUTABLE, executable);
  if (status) return status;
  executable->layouts = tsm_tuple_create(op->operands + 3, op->count - 3);
  if (!executable->layouts) return tsm_out_of_memory();
  tsm_device *device = context->machine->device;
  return device->prepare(device, (uint32_t)op->operands[1].bits, op->operands[2].bits, executable);
}

/* Buffers */

static tsm_status import_weight(tsm_context *context, tsm_operation *op) {
  tsm_device *device = context->machine->device;
  tsm_buffer *buffer;
  tsm_status status = device->import_weight(device, (uint32_t)op->operands[1].bits, &buffer);
  return status ? status : yield_object(op, TSM_BUFFER, buffer);
}

static tsm_status allocate(tsm_context *context, tsm_operation *op) {
  tsm_device *device = context->machine->device;
  tsm_buffer *buffer = NULL;
  tsm_status status = tsm_check_size(device, op->operands[1], "a tensor");
  if (!status) status = device->allocate(device, TSM_ON_DEVICE, op->operands[1].bits, &buffer);
  return status ? status : yield_object(op, TSM_BUFFER, buffer);
}

/* The caller's memory for that result, if it is of that size and has not been taken. */
static void *take_destination(tsm_context *context, int64_t place, int64_t size) {
  if (place < 0 || place >= context->destination_count) return NULL;
  tsm_destination *destination = &context->destinations[place];
  void *data = destination->size == size ? destination->data : NULL;
  if (data) destination->data = NULL;
  return data;
}

static tsm_status allocate_result(tsm_context *context, tsm_operation *op) {
  tsm_device *device = context->machine->device;
  tsm_status status = tsm_check_size(device, op->operands[0], "an output");
  if (status) return status;
  int64_t size = op->operands[0].bits;
  tsm_placement placement = tsm_output_placement(context->keeps_outputs);
  void *destination = take_destination(context, op->operands[1].bits, size);
  tsm_buffer *buffer;
  status = destination ? tsm_buffer_wrap(TSM_BORROWED, size, destination, (tsm_handle){0}, &buffer)
                       : device->allocate(device, placement, size, &buffer);
  if (status) return status;
  buffer->is_blank = true;
  return yield_object(op, TSM_BUFFER, buffer);
}

static tsm_status acquire(tsm_context *context, tsm_operation *op) {
  tsm_buffer *arena;
  tsm_status status = tsm_arenas_acquire(&context->machine->arenas, op->operands[1], &arena);
  return status ? status : yield_object(op, TSM_BUFFER, arena);
}

static tsm_status give_back(tsm_context *context, tsm_operation *op) {
  tsm_arenas_give_back(&context->machine->arenas, tsm_address(op->operands[0]));
  return TSM_OK;
}

static tsm_status check_element(const tsm_buffer *buffer, tsm_value offset, int64_t size) {
  if (size < 1 || size > 8) return tsm_damaged("an element has an impossible size");
  if (tsm_clamped(offset) >= 0 && tsm_clamped(offset) <= buffer->size - size) return TSM_OK;
  tsm_value element;
  tsm_status status = tsm_compute(TSM_OP_FLOOR_DIVIDE, offset, tsm_integer(size), &element);
  if (status) return status;
  tsm_fail(TSM_RUN_ERROR, "element %s is outside a tensor of %s", tsm_spell(element, false).text,
           tsm_decimal(buffer->size / size).text);
  tsm_drop(element);
  return TSM_RUN_ERROR;
}

static tsm_status load(tsm_context *context, tsm_operation *op) {
  tsm_buffer *buffer = tsm_address(op->operands[0]);
  int64_t offset = op->operands[1].bits, size = op->operands[2].bits;
  char bytes[8];
  tsm_status status = check_element(buffer, op->operands[1], size);
  if (status) return status;
  status = tsm_buffer_read(context->machine->device, buffer, offset, (size_t)size, bytes);
  if (!status) op->result = tsm_integer(tsm_from_bytes(bytes, (size_t)size));
  return status;
}

static tsm_status store(tsm_context *context, tsm_operation *op) {
  tsm_buffer *buffer = tsm_address(op->operands[0]);
  int64_t offset = op->operands[1].bits, size = op->operands[2].bits;
  uint64_t bits = tsm_low_bits(op->operands[3]);
  tsm_status status = check_element(buffer, op->operands[1], size);
  if (status) return status;
  buffer->is_blank = false;
  if (buffer->is_watched) *context->has_lost_state = true;
  return tsm_buffer_write(context->machine->device, buffer, offset, (size_t)size, &bits);
}

/* Commands */

static tsm_status create_recording(tsm_context *context, tsm_operation *op) {
  (void)context;
  return yield_object(op, TSM_RECORDING, tsm_recording_create());
}

static tsm_status record(tsm_context *context, tsm_operation *op) {
  (void)context;
  return tsm_record(tsm_address(op->operands[0]), op->opcode, op->operands + 1, op->count - 1);
}

static tsm_status finish(tsm_context *context, tsm_operation *op) {
  return tsm_recording_finish(tsm_address(op->operands[0]), context->machine->device);
}

/* Each has a letter for every operand that it cannot do without: `i` for an integer of 64 bits, `n`
 * for one of any size, the first letter of a buffer, an executable or a recording, or `.`. */
static const struct {
  tsm_status (*run)(tsm_context *context, tsm_operation *op);
  const char *operands;
} operations[] = {
    [TSM_OP_STORE_GLOBAL] = {store_global, "i."},
    [TSM_OP_ASSERT] = {assert_condition, ".i"},
    [TSM_OP_CREATE_CACHE] = {create_memo, "i"},
    [TSM_OP_DEVICE] = {get_device, ""},
    [TSM_OP_CREATE_SET_LAYOUT] = {create_layout, "."},
    [TSM_OP_CREATE_LAYOUT] = {create_layout, ".i"},
    [TSM_OP_CREATE_EXECUTABLE_CACHE] = {get_device, "."},
    [TSM_OP_PREPARE] = {prepare, ".ii"},
    [TSM_OP_CONSTANT_BUFFER] = {import_weight, ".i"},
    [TSM_OP_ALLOCATE] = {allocate, ".n"},
    [TSM_OP_ALLOCATE_RESULT] = {allocate_result, "ni"},
    [TSM_OP_ACQUIRE] = {acquire, ".n"},
    [TSM_OP_RELEASE] = {give_back, "b"},
    [TSM_OP_LOAD] = {load, "bni"},
    [TSM_OP_STORE] = {store, "bnin"},
    [TSM_OP_CREATE_COMMANDS] = {create_recording, "."},
    [TSM_OP_DISPATCH] = {record, "reiinnni"},
    [TSM_OP_BARRIER] = {record, "r"},
    [TSM_OP_COPY] = {record, "r.nn.nn"},
    [TSM_OP_FILL] = {record, "r.nnni"},
    [TSM_OP_FINISH] = {finish, "r"},
    [TSM_OP_EXECUTE] = {tsm_execute, ".ri"},
};

static bool fits(tsm_value operand, char letter) {
  static const char letters[TSM_MEMO + 1] = {[TSM_INTEGER] = 'i',
                                             [TSM_BIG_INTEGER] = 'n',
                                             [TSM_BUFFER] = 'b',
                                             [TSM_EXECUTABLE] = 'e',
                                             [TSM_RECORDING] = 'r'};
  char own = letters[operand.kind];
  return letter == own || letter == '.' || (letter == 'n' && own == 'i');
}

tsm_status tsm_operate(tsm_context *context, tsm_operation *op) {
  const char *letters = operations[op->opcode].operands;
  for (uint32_t i = 0; letters[i]; i++) {
    if (i == op->count || !fits(op->operands[i], letters[i])) {
      return tsm_damaged("an instruction has an operand of the wrong kind");
    }
  }
  return operations[op->opcode].run(context, op);
}

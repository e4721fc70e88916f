/* Runs bytecode. Frames lie on the heap, so a deep recursion needs none of the thread's stack. */
#include <string.h>

#include "failure.h"
#include "integer.h"
#include "memo.h"
#include "operations.h"

#define MOST_CALL_DEPTH 100000
#define JUMPS_PER_INTERRUPT_CHECK 256

typedef struct {
  tsm_opcode opcode;
  uint32_t result_count, operand_count;
  int32_t registers[]; /* Those of the results, and then those of the operands. */
} instruction;

typedef struct frame {
  struct frame *caller;
  const tsm_function *function;
  const instruction *current;
  uint32_t depth;
  tsm_value *operands; /* Those of the current instruction, with no references of their own. */
  tsm_value registers[];
} frame;

static const instruction *block_of(const tsm_function *function, int64_t number) {
  return (const instruction *)(function->code + function->blocks[number]);
}

static void advance(frame *top) {
  const instruction *now = top->current;
  top->current = (const instruction *)(now->registers + now->result_count + now->operand_count);
}

static void fetch_operands(frame *top) {
  const int32_t *sources = top->current->registers + top->current->result_count;
  const tsm_value *constants = top->function->constants;
  for (uint32_t i = 0, count = top->current->operand_count; i < count; i++) {
    top->operands[i] = sources[i] < 0 ? constants[~sources[i]] : top->registers[sources[i]];
  }
}

/* Ends the current instruction, which takes over the reference to `value`. */
static void yield_one(frame *top, tsm_value value) {
  if (top->current->result_count) {
    tsm_assign(&top->registers[top->current->registers[0]], value);
  } else {
    tsm_drop(value);
  }
  advance(top);
}

/* Ends the current instruction, which shares `values`. They may be what the registers hold now. */
static tsm_status yield_all(frame *top, const tsm_value *values, uint32_t count) {
  if (count < top->current->result_count) return tsm_damaged("an instruction lacks a result");
  count = top->current->result_count;
  for (uint32_t i = 0; i < count; i++) tsm_share(values[i]);
  for (uint32_t i = 0; i < count; i++) {
    tsm_assign(&top->registers[top->current->registers[i]], values[i]);
  }
  advance(top);
  return TSM_OK;
}

static tsm_status enter(const tsm_function *function, const tsm_value *arguments, uint32_t count,
                        frame **top) {
  uint32_t depth = *top ? (*top)->depth + 1 : 0, registers = function->register_count;
  if (count != function->parameter_count) return tsm_damaged("a call has the wrong arguments");
  if (depth > MOST_CALL_DEPTH) {
    return tsm_fail(TSM_RUN_ERROR, "calls of %s nest over %s deep", (*top)->function->name,
                    tsm_grouped(MOST_CALL_DEPTH).text);
  }
  size_t value_count = (size_t)registers + function->most_operands;
  frame *callee = tsm_allocate(sizeof *callee + value_count * sizeof(tsm_value), TSM_PLAIN);
  if (!callee) return tsm_out_of_memory();
  *callee = (frame){*top, function, block_of(function, 0), depth, callee->registers + registers};
  for (uint32_t i = 0; i < count; i++) callee->registers[i] = tsm_share(arguments[i]);
  memset(callee->registers + count, 0, (registers - count) * sizeof(tsm_value));
  *top = callee;
  return TSM_OK;
}

static void leave(frame **top) {
  frame *callee = *top;
  *top = callee->caller;
  for (uint32_t i = 0; i < callee->function->register_count; i++) tsm_drop(callee->registers[i]);
  tsm_free(callee);
}

/* The operands are the memo, the function and its arguments. All but the first are the key. */
static tsm_status call_memoized(tsm_context *context, frame *top) {
  tsm_memo *memo = tsm_as(TSM_MEMO, top->operands[0]);
  if (!memo) return tsm_damaged("it calls through what is no cache");
  const tsm_value *key = top->operands + 1;
  uint32_t key_count = top->current->operand_count - 1;
  tsm_status status = TSM_OK;
  tsm_tuple *results = tsm_memo_find(memo, key, key_count);
  if (!results) {
    status = tsm_interpret(context, (uint32_t)key[0].bits, key + 1, key_count - 1, &results);
    if (!status) status = tsm_memo_keep(memo, key, key_count, results);
  }
  if (!status) status = yield_all(top, results->items, results->count);
  tsm_object_release(results);
  return status;
}

/* Runs the current instruction, unless it is one that goes elsewhere. */
static tsm_status run_plain(tsm_context *context, frame *top) {
  tsm_opcode opcode = top->current->opcode;
  tsm_value *operands = top->operands;
  uint32_t count = top->current->operand_count;
  switch (opcode) {
    case TSM_OP_MOVE: return yield_all(top, operands, count);
    case TSM_OP_SELECT: return yield_all(top, &operands[operands[0].bits ? 1 : 2], 1);
    case TSM_OP_LOAD_GLOBAL:
    case TSM_OP_LOAD_GLOBALS:
      for (uint32_t i = 0; i < count; i++) operands[i] = context->globals[operands[i].bits];
      return yield_all(top, operands, count);
    case TSM_OP_CALL_CACHED: return call_memoized(context, top);
    default: {
      tsm_operation operation = {.opcode = opcode, .count = count, .operands = operands};
      tsm_status status = opcode >= TSM_OP_ADD && opcode <= TSM_OP_UNSIGNED
                              ? tsm_compute(opcode, operands[0], operands[1], &operation.result)
                              : tsm_operate(context, &operation);
      yield_one(top, operation.result);
      return status;
    }
  }
}

/* Stops at the first function's RETURN, with its operands fetched, or at a failure. */
static tsm_status run(tsm_context *context, frame **stack) {
  const tsm_function *functions = context->machine->program->functions;
  tsm_status status = TSM_OK;
  for (uint32_t jumps = 0; !status;) {
    frame *top = *stack;
    fetch_operands(top);
    const tsm_value *operands = top->operands;
    uint32_t count = top->current->operand_count;
    switch (top->current->opcode) {
      case TSM_OP_RETURN:
        if (!top->caller) return TSM_OK;
        status = yield_all(top->caller, operands, count);
        leave(stack);
        break;
      case TSM_OP_CALL:
        status = enter(&functions[operands[0].bits], operands + 1, count - 1, stack);
        break;
      case TSM_OP_JUMP: top->current = block_of(top->function, operands[0].bits); break;
      case TSM_OP_BRANCH:
        top->current = block_of(top->function, operands[operands[0].bits ? 1 : 2].bits);
        break;
      default: status = run_plain(context, top); continue;
    }
    if (!status && ++jumps % JUMPS_PER_INTERRUPT_CHECK == 0) {
      status = tsm_check_interrupt(&context->interrupter);
    }
  }
  return status;
}

tsm_status tsm_interpret(tsm_context *context, uint32_t function, const tsm_value *arguments,
                         uint32_t argument_count, tsm_tuple **results) {
  *results = NULL;
  frame *top = NULL;
  const tsm_function *first = &context->machine->program->functions[function];
  tsm_status status = enter(first, arguments, argument_count, &top);
  if (!status) status = run(context, &top);
  if (!status) {
    *results = tsm_tuple_create(top->operands, top->current->operand_count);
    if (!*results) status = tsm_out_of_memory();
  }
  while (top) leave(&top);
  return status;
}

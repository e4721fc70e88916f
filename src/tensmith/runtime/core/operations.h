/* The instructions that have effects, most of them on the device. */
#ifndef TSM_OPERATIONS_H
#define TSM_OPERATIONS_H

#include "bytecode.h"
#include "machine.h"

/* One instruction as it runs. */
typedef struct {
  tsm_opcode opcode;
  uint32_t count;
  const tsm_value *operands; /* They belong to the registers. */
  tsm_value result;          /* It starts as 0. Whatever is left here is the interpreter's. */
} tsm_operation;

tsm_status tsm_operate(tsm_context *context, tsm_operation *operation);

/* EXECUTE, whose operands are of the right kinds. */
tsm_status tsm_execute(tsm_context *context, tsm_operation *operation);

#endif

/* The instructions of host programs. formats/bytecode.py says what each one means.
 *
 * One is a run of 32-bit words: its opcode, how many results and operands it has, and then the
 * registers of each. Register -1 is the function's first constant, -2 its second, and so on. */
#ifndef TSM_BYTECODE_H
#define TSM_BYTECODE_H

typedef enum {
  TSM_OP_RETURN = 0,
  TSM_OP_JUMP,
  TSM_OP_BRANCH,
  TSM_OP_CALL,
  TSM_OP_MOVE,
  TSM_OP_SELECT,
  TSM_OP_LOAD_GLOBAL,
  TSM_OP_STORE_GLOBAL,
  TSM_OP_ASSERT,
  TSM_OP_CREATE_CACHE,
  TSM_OP_CALL_CACHED,
  TSM_OP_LOAD_GLOBALS,

  TSM_OP_ADD = 20,
  TSM_OP_SUBTRACT,
  TSM_OP_MULTIPLY,
  TSM_OP_DIVIDE,
  TSM_OP_REMAINDER,
  TSM_OP_FLOOR_DIVIDE,
  TSM_OP_CEIL_DIVIDE,
  TSM_OP_MINIMUM,
  TSM_OP_MAXIMUM,
  TSM_OP_AND,
  TSM_OP_OR,
  TSM_OP_XOR,
  TSM_OP_SHIFT_LEFT,
  TSM_OP_SHIFT_RIGHT,
  TSM_OP_EQUAL,
  TSM_OP_NOT_EQUAL,
  TSM_OP_LESS,
  TSM_OP_LESS_EQUAL,
  TSM_OP_SIGNED,
  TSM_OP_UNSIGNED,

  TSM_OP_DEVICE = 50,
  TSM_OP_CREATE_SET_LAYOUT,
  TSM_OP_CREATE_LAYOUT,
  TSM_OP_CREATE_EXECUTABLE_CACHE,
  TSM_OP_PREPARE, /* An image gives the executable's number for its name. */

  TSM_OP_CONSTANT_BUFFER = 60, /* An image gives the weight's number for its key. */
  TSM_OP_ALLOCATE,
  TSM_OP_ALLOCATE_RESULT, /* An image adds its likely place among the results, or -1. */
  TSM_OP_ACQUIRE,
  TSM_OP_RELEASE,
  TSM_OP_LOAD,
  TSM_OP_STORE,

  TSM_OP_CREATE_COMMANDS = 70,
  TSM_OP_DISPATCH,
  TSM_OP_BARRIER,
  TSM_OP_COPY,
  TSM_OP_FILL,
  TSM_OP_FINISH,
  TSM_OP_EXECUTE,
} tsm_opcode;

#endif

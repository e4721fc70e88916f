/* A command buffer, in a form that knows no device. One thread records it. Once it is finished it
 * never changes, and any number of threads may run it. */
#ifndef TSM_RECORDING_H
#define TSM_RECORDING_H

#include "bytecode.h"
#include "device.h"

/* Bytes of a buffer, or if that is NULL, of whatever a slot of the table will hold. */
typedef struct {
  tsm_buffer *buffer;
  int64_t slot, offset;
  int64_t length; /* Or -1 for the rest. */
} tsm_binding;

/* DISPATCH; BARRIER; COPY, from its first binding to its second; or FILL, whose constants are the
 * pattern and the number of bytes in it. */
typedef struct tsm_step {
  struct tsm_step *next;
  tsm_opcode opcode;
  uint32_t binding_count, constant_count;
  int64_t *constants;
  tsm_executable *executable; /* This and the next three are a dispatch's. */
  int64_t ordinal, site, grid[3];
  tsm_binding bindings[];
} tsm_step;

#define TSM_NEVER INT64_MAX

typedef struct {
  int64_t bytes;       /* How far the steps are known to reach, or -1 if none uses it. */
  int64_t first_write; /* How many dispatches come before that, or TSM_NEVER. */
} tsm_slot_use;

struct tsm_recording {
  tsm_object object;
  tsm_step *first, *last; /* They hold references to their buffers and executables. */
  bool has_overflowed;    /* A step was given an integer past 64 bits. */

  /* These are filled in when it is finished. */
  tsm_slot_use *slots;
  uint32_t slot_count, dispatch_count;
  tsm_handle handle;
};

/* An empty recording, which the caller owns, or NULL. */
tsm_recording *tsm_recording_create(void);

/* Adds a step. It takes the operands of its instruction, after the recording itself. */
tsm_status tsm_record(tsm_recording *recording, tsm_opcode opcode, const tsm_value *operands,
                      uint32_t count);

tsm_status tsm_recording_finish(tsm_recording *recording, tsm_device *device);

#endif

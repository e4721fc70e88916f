/* All that the machine asks of a device. cpu_device.c answers for the CPU, and python_device.c for
 * any device of `tensmith.hal`.
 *
 * Any number of threads may call a device's functions at once. One that fails leaves a message. */
#ifndef TSM_DEVICE_H
#define TSM_DEVICE_H

#include "value.h"

typedef struct tsm_device tsm_device;
typedef struct tsm_buffer tsm_buffer;
typedef struct tsm_recording tsm_recording;

/* A device's own form of something. It is closed with whatever holds it. */
typedef struct {
  void *pointer;
  void (*close)(void *pointer); /* Or NULL. */
} tsm_handle;

static inline void tsm_handle_close(tsm_handle handle) {
  if (handle.close) handle.close(handle.pointer);
}

typedef enum {
  TSM_ON_DEVICE,
  TSM_RESERVED,   /* On the device, and if it can, taking memory only as that is written. */
  TSM_ON_HOST,    /* Where the device fills it fastest. It may outlive the device. */
  TSM_FOR_CALLER, /* On the device, for an output that stays there. It may outlive the device. */
  TSM_BORROWED,   /* No device allocates this: it is the caller's, until the call ends. */
} tsm_placement;

typedef struct {
  tsm_object object;
  /* For each entry point, a tuple: the number of its push constants, and then for each of its
   * descriptor sets, a tuple of the bindings' accesses. */
  tsm_tuple *layouts;
  tsm_handle handle;
} tsm_executable;

/* The way for a long call to find out whether it should stop. */
typedef struct {
  tsm_status (*poll)(void); /* Or NULL. Any failure ends the call. */
  int64_t due_ns;           /* Starts as 0. */
} tsm_interrupter;

#define TSM_POLL_EVERY_NS 100000000

/* Polls, if that is due. */
tsm_status tsm_check_interrupt(tsm_interrupter *interrupter);

/* One run of a recording. */
typedef struct {
  const tsm_recording *recording;
  const tsm_value *table;      /* Each slot that the recording uses has a large enough buffer. */
  const tsm_value *parameters; /* Integers of 64 bits. */
  uint32_t slot_count, parameter_count;
  /* If one of so many dispatches fails, nothing after them may run. Or negative. */
  int64_t checkpoint;
  /* If not NULL, it gets the start and the end of each dispatch, in nanoseconds from any origin. */
  int64_t *times;
  tsm_interrupter *interrupter;

  /* If a kernel fails, the device fills these in, and leaves the message to the machine. */
  int32_t failure;
  int64_t begun; /* No more dispatches than this had started. */
} tsm_execution;

struct tsm_device {
  tsm_object object;
  int64_t memory_bytes;
  bool shares_host_memory;

  /* Each makes a buffer, which the caller owns, or leaves NULL. The size is from 0 to
   * `memory_bytes`. */
  tsm_status (*allocate)(tsm_device *self, tsm_placement placement, int64_t size,
                         tsm_buffer **buffer);
  tsm_status (*import_weight)(tsm_device *self, uint32_t number, tsm_buffer **buffer);

  /* These are only for buffers that have no address on the host. NULL writes zeros. */
  tsm_status (*read)(tsm_device *self, tsm_buffer *from, int64_t offset, size_t size, void *to);
  tsm_status (*write)(tsm_device *self, tsm_buffer *to, int64_t offset, size_t size,
                      const void *from);

  /* Each fills in the `handle` of its last argument. */
  tsm_status (*prepare)(tsm_device *self, uint32_t number, int64_t caching,
                        tsm_executable *executable);
  tsm_status (*record)(tsm_device *self, tsm_recording *recording);

  /* Returns when the device no longer touches the table. */
  tsm_status (*execute)(tsm_device *self, tsm_execution *execution);
};

#endif

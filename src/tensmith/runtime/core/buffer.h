/* Memory that a host program names. Nothing orders accesses to its contents between threads. */
#ifndef TSM_BUFFER_H
#define TSM_BUFFER_H

#include "allocator.h"
#include "device.h"
#include "program.h"

struct tsm_buffer {
  tsm_object object;
  int64_t size;
  char *host; /* Its address, or NULL if the host reaches it only through the device. */
  tsm_handle handle;
  tsm_placement placement;
  bool is_blank;   /* A result that nothing has written yet, which a GPU need not upload. */
  bool is_watched; /* State that the present call cannot write without losing it. */

  /* For arenas.c, which counts time in calls. */
  tsm_buffer *next_idle;
  int64_t acquired_in, kept_until;
};

/* What lies just before the contents of a buffer that a C caller may get, so that a `tsm_tensor`
 * can point to its shape, and lead back to the buffer. */
typedef struct {
  int64_t shape[TSM_MOST_AXES]; /* The last of them are used. */
  uint64_t seal;
} tsm_label;

/* For devices. Each makes a buffer that the caller owns. A failure closes `handle`. */
tsm_status tsm_buffer_create(tsm_placement placement, int64_t size, tsm_memory_kind kind,
                             bool has_label, tsm_buffer **buffer);
tsm_status tsm_buffer_wrap(tsm_placement placement, int64_t size, const void *host,
                           tsm_handle handle, tsm_buffer **buffer);

/* The buffer with a label whose contents start at `host`. */
tsm_buffer *tsm_buffer_at(void *host);

/* Refuses a size that the device cannot have. `what` is such as "a tensor". */
tsm_status tsm_check_size(const tsm_device *device, tsm_value size, const char *what);

/* The range must lie within the buffer. NULL writes zeros. */
tsm_status tsm_buffer_read(tsm_device *device, tsm_buffer *from, int64_t offset, size_t size,
                           void *to);
tsm_status tsm_buffer_write(tsm_device *device, tsm_buffer *to, int64_t offset, size_t size,
                            const void *from);

/* Copies the first `size` bytes. */
tsm_status tsm_buffer_copy(tsm_device *device, tsm_buffer *from, int64_t size, tsm_buffer *to);

/* A new buffer of the first `size` bytes, which the caller owns. A failure leaves NULL. */
tsm_status tsm_buffer_duplicate(tsm_device *device, tsm_buffer *from, int64_t size,
                                tsm_placement placement, tsm_buffer **copy);

#endif

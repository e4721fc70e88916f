#include "buffer.h"

#include <string.h>

#include "failure.h"
#include "integer.h"
#include "platform.h"

/* What comes before the contents, in whole cache lines. */
static size_t header_bytes(bool has_label) {
  size_t bytes = sizeof(tsm_buffer) + (has_label ? sizeof(tsm_label) : 0);
  return bytes + (-bytes & (TSM_CACHE_LINE - 1));
}

static void finalize_buffer(tsm_object *self) { tsm_handle_close(((tsm_buffer *)self)->handle); }

tsm_status tsm_buffer_create(tsm_placement placement, int64_t size, tsm_memory_kind kind,
                             bool has_label, tsm_buffer **buffer) {
  size_t header = header_bytes(has_label);
  bool is_addressable = (uint64_t)size <= SIZE_MAX - header;
  *buffer = is_addressable ? tsm_allocate(header + (size_t)size, kind) : NULL;
  if (!*buffer) {
    return tsm_fail(TSM_RUN_ERROR, "cannot allocate %s bytes: out of memory",
                    tsm_grouped(size).text);
  }
  **buffer = (tsm_buffer){.object = {.references = 1},
                          .size = size,
                          .host = (char *)*buffer + header,
                          .placement = placement};
  return TSM_OK;
}

tsm_buffer *tsm_buffer_at(void *host) { return (void *)((char *)host - header_bytes(true)); }

tsm_status tsm_buffer_wrap(tsm_placement placement, int64_t size, const void *host,
                           tsm_handle handle, tsm_buffer **buffer) {
  *buffer = tsm_allocate(sizeof **buffer, TSM_PLAIN);
  if (!*buffer) {
    tsm_handle_close(handle);
    return tsm_out_of_memory();
  }
  **buffer = (tsm_buffer){.object = {1, finalize_buffer},
                          .size = size,
                          .host = (char *)host,
                          .handle = handle,
                          .placement = placement};
  return TSM_OK;
}

/* Systems that overcommit would grant such a size, and then kill the process. */
tsm_status tsm_check_size(const tsm_device *device, tsm_value size, const char *what) {
  if (tsm_clamped(size) < 0) return tsm_fail(TSM_RUN_ERROR, "%s has a negative size", what);
  if (size.kind == TSM_INTEGER && size.bits <= device->memory_bytes) return TSM_OK;
  return tsm_fail(TSM_RUN_ERROR, "out of memory: %s needs %s bytes, and there are %s", what,
                  tsm_spell(size, true).text, tsm_grouped(device->memory_bytes).text);
}

tsm_status tsm_buffer_read(tsm_device *device, tsm_buffer *from, int64_t offset, size_t size,
                           void *to) {
  if (!size) return TSM_OK;
  if (!from->host) return device->read(device, from, offset, size, to);
  memcpy(to, from->host + offset, size);
  return TSM_OK;
}

tsm_status tsm_buffer_write(tsm_device *device, tsm_buffer *to, int64_t offset, size_t size,
                            const void *from) {
  if (!size) return TSM_OK;
  if (!to->host) return device->write(device, to, offset, size, from);
  if (from) {
    memcpy(to->host + offset, from, size);
  } else {
    memset(to->host + offset, 0, size);
  }
  return TSM_OK;
}

tsm_status tsm_buffer_copy(tsm_device *device, tsm_buffer *from, int64_t size, tsm_buffer *to) {
  if (to->host) return tsm_buffer_read(device, from, 0, (size_t)size, to->host);
  if (from->host) return tsm_buffer_write(device, to, 0, (size_t)size, from->host);
  tsm_buffer *staged;
  tsm_status status = tsm_buffer_duplicate(device, from, size, TSM_ON_HOST, &staged);
  if (!status) status = tsm_buffer_write(device, to, 0, (size_t)size, staged->host);
  tsm_object_release(staged);
  return status;
}

tsm_status tsm_buffer_duplicate(tsm_device *device, tsm_buffer *from, int64_t size,
                                tsm_placement placement, tsm_buffer **copy) {
  tsm_buffer *fresh = NULL;
  tsm_status status = device->allocate(device, placement, size, &fresh);
  if (!status) status = tsm_buffer_copy(device, from, size, fresh);
  if (status) tsm_object_release(fresh);
  *copy = status ? NULL : fresh;
  return status;
}

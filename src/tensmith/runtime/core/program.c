#include "program.h"

#include <string.h>

#include "allocator.h"
#include "failure.h"

#define IMAGE_VERSION 1

/* After it come the tables, with the `tsm_program` first, and then where each pointer lies. */
typedef struct {
  uint32_t version, pointer_bytes, table_bytes, pointer_count;
} image_header;

tsm_status tsm_program_unpack(const void *image, tsm_program **program) {
  image_header header;
  memcpy(&header, image, sizeof header);
  if (header.version != IMAGE_VERSION || header.pointer_bytes != sizeof(void *)) {
    return tsm_fail(TSM_LOAD_ERROR, "the model was exported for another build of the runtime");
  }
  const char *packed = (const char *)image + sizeof header, *places = packed + header.table_bytes;
  char *tables = tsm_allocate(header.table_bytes, TSM_PLAIN);
  if (!tables) return tsm_out_of_memory();
  memcpy(tables, packed, header.table_bytes);
  for (uint32_t i = 0; i < header.pointer_count; i++) {
    uint32_t place;
    uintptr_t offset;
    memcpy(&place, places + i * sizeof place, sizeof place);
    memcpy(&offset, tables + place, sizeof offset);
    const char *pointer = tables + offset;
    memcpy(tables + place, &pointer, sizeof pointer);
  }
  *program = (void *)tables;
  return TSM_OK;
}

/* The part of the C library that the core uses. A browser has none. */
#ifndef TSM_STDLIB_H
#define TSM_STDLIB_H

#include <stddef.h>

void *malloc(size_t size);
void free(void *memory);

#endif

/* The part of the C library that the core uses. A browser has none. */
#ifndef TSM_STRING_H
#define TSM_STRING_H

#include <stddef.h>

/* Each of these is an instruction. */
#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset

static inline int memcmp(const void *a, const void *b, size_t size) {
  const unsigned char *left = a, *right = b;
  for (size_t n = 0; n < size; n++) {
    if (left[n] != right[n]) return left[n] - right[n];
  }
  return 0;
}

static inline size_t strlen(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

static inline int strcmp(const char *a, const char *b) { return memcmp(a, b, strlen(a) + 1); }

#endif

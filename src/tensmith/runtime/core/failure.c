#include "failure.h"

#include <stdarg.h>
#include <string.h>

#include "integer.h"

static _Thread_local char message[4096];

const char *tsm_last_error(void) { return message; }

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

static void append(const char *text, size_t length) {
  size_t used = strlen(message), room = sizeof message - 1 - used;
  if (length > room) {
    for (length = room; length && continues_character(text[length]);) length--;
  }
  memcpy(message + used, text, length);
  message[used + length] = '\0';
}

static void append_formatted(const char *format, va_list arguments) {
  while (*format) {
    size_t length = 0;
    while (format[length] && format[length] != '%') length++;
    append(format, length);
    if (!format[length]) return;
    const char *text = va_arg(arguments, const char *);
    append(text, strlen(text));
    format += length + strlen("%s");
  }
}

tsm_status tsm_fail(tsm_status status, const char *format, ...) {
  message[0] = '\0';
  va_list arguments;
  va_start(arguments, format);
  append_formatted(format, arguments);
  va_end(arguments);
  return status;
}

void tsm_explain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_formatted(format, arguments);
  va_end(arguments);
}

void tsm_explain_type(tsm_dtype dtype, int32_t rank, const int64_t *shape,
                      const char *const *axis_names) {
  tsm_explain("%s[", tsm_dtype_name(dtype));
  for (int32_t axis = 0; axis < rank; axis++) {
    if (axis) tsm_explain(", ");
    if (axis_names && shape[axis] == TSM_DYNAMIC) {
      tsm_explain("%s", axis_names[axis] ? axis_names[axis] : "?");
    } else {
      tsm_explain("%s", tsm_decimal(shape[axis]).text);
    }
  }
  tsm_explain("]");
}

void tsm_explain_mismatch(const tsm_tensor_spec *expected, const tsm_tensor *got) {
  tsm_explain("expected ");
  tsm_explain_type(expected->dtype, expected->rank, expected->shape, expected->axis_names);
  tsm_explain(", got ");
  tsm_explain_type(got->dtype, got->rank, got->shape, NULL);
}

tsm_status tsm_out_of_memory(void) { return tsm_fail(TSM_RUN_ERROR, "out of memory"); }

tsm_status tsm_damaged(const char *cause) {
  return tsm_fail(TSM_RUN_ERROR, "the host program is damaged: %s", cause);
}

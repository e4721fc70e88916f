#include "python_device.h"

#include <stdarg.h>
#include <string.h>

#include "buffer.h"
#include "python_tuples.h"
#include "recording.h"

typedef struct {
  tsm_cpu_device cpu; /* Any other device uses only the table in it. */
  PyObject *resources;
} python_device;

static void close_object(void *object) {
  PyGILState_STATE gil = PyGILState_Ensure();
  Py_DecRef(object);
  PyGILState_Release(gil);
}

/* Calls a method of the resources with a tuple that `Py_BuildValue` makes. */
static PyObject *ask(tsm_device *device, const char *name, const char *format, ...) {
  va_list values;
  va_start(values, format);
  PyObject *arguments = Py_VaBuildValue(format, values), *answer = NULL;
  va_end(values);
  PyObject *resources = ((python_device *)device)->resources;
  PyObject *method = arguments ? PyObject_GetAttrString(resources, name) : NULL;
  if (method) answer = PyObject_CallObject(method, arguments);
  Py_DecRef(method);
  Py_DecRef(arguments);
  return answer;
}

/* Ends a function that took the GIL. */
static tsm_status conclude(PyGILState_STATE gil, PyObject *answer) {
  tsm_status status = PyErr_Occurred() ? TSM_RUN_ERROR : TSM_OK;
  Py_DecRef(answer);
  PyGILState_Release(gil);
  return status;
}

static tsm_handle handle_of(PyObject *object) {
  Py_IncRef(object);
  return (tsm_handle){object, object ? close_object : NULL};
}

/* Buffers. The answer to a request for one is its object, its size, and its address or 0. */

static tsm_status conclude_with_buffer(PyGILState_STATE gil, PyObject *answer,
                                       tsm_placement placement, tsm_buffer **buffer) {
  PyObject *object;
  long long size, address;
  tsm_status wrapped = TSM_OK;
  *buffer = NULL;
  if (answer && PyArg_ParseTuple(answer, "OLL", &object, &size, &address)) {
    wrapped =
        tsm_buffer_wrap(placement, size, (void *)(intptr_t)address, handle_of(object), buffer);
  }
  tsm_status status = conclude(gil, answer);
  return status ? status : wrapped;
}

static tsm_status allocate(tsm_device *self, tsm_placement placement, int64_t size,
                           tsm_buffer **buffer) {
  static const char *const methods[] = {[TSM_ON_DEVICE] = "allocate",
                                        [TSM_RESERVED] = "reserve",
                                        [TSM_ON_HOST] = "allocate_on_host",
                                        [TSM_FOR_CALLER] = "allocate_for_caller"};
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *answer = ask(self, methods[placement], "(L)", (long long)size);
  return conclude_with_buffer(gil, answer, placement, buffer);
}

static tsm_status import_weight(tsm_device *self, uint32_t number, tsm_buffer **buffer) {
  PyGILState_STATE gil = PyGILState_Ensure();
  return conclude_with_buffer(gil, ask(self, "import_weight", "(I)", number), TSM_ON_DEVICE,
                              buffer);
}

static tsm_status read_buffer(tsm_device *self, tsm_buffer *from, int64_t offset, size_t size,
                              void *to) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *bytes = ask(self, "read", "(OLn)", from->handle.pointer, (long long)offset, size);
  if (bytes) memcpy(to, PyBytes_AsString(bytes), size);
  return conclude(gil, bytes);
}

static tsm_status write_buffer(tsm_device *self, tsm_buffer *to, int64_t offset, size_t size,
                               const void *from) {
  PyGILState_STATE gil = PyGILState_Ensure();
  if (!from) {
    return conclude(gil, ask(self, "clear", "(OLn)", to->handle.pointer, (long long)offset, size));
  }
  PyObject *bytes = PyBytes_FromStringAndSize(from, (Py_ssize_t)size);
  return conclude(gil, ask(self, "write", "(OLN)", to->handle.pointer, (long long)offset, bytes));
}

/* Values as Python's: integers, tuples, and the objects of buffers. */

static PyObject *objects_of(const tsm_value *values, size_t count);

static PyObject *object_of(tsm_value value) {
  const tsm_tuple *tuple = tsm_as(TSM_TUPLE, value);
  const tsm_buffer *buffer = tsm_as(TSM_BUFFER, value);
  if (tuple) return objects_of(tuple->items, tuple->count);
  if (!buffer) return PyLong_FromLongLong(value.bits);
  Py_IncRef(buffer->handle.pointer);
  return buffer->handle.pointer;
}

static PyObject *objects_of(const tsm_value *values, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) tsm_python_put(&tuple, i, object_of(values[i]));
  return tuple;
}

/* Executables */

static PyObject *ask_to_prepare(tsm_device *self, const char *method, uint32_t number,
                                int64_t caching, const tsm_tuple *layouts) {
  PyObject *nested = objects_of(layouts->items, layouts->count);
  return ask(self, method, "(ILN)", number, (long long)caching, nested);
}

static tsm_status prepare(tsm_device *self, uint32_t number, int64_t caching,
                          tsm_executable *executable) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *prepared = ask_to_prepare(self, "prepare", number, caching, executable->layouts);
  executable->handle = handle_of(prepared);
  return conclude(gil, prepared);
}

static tsm_status link_kernels(tsm_device *self, uint32_t number, int64_t caching,
                               tsm_executable *executable) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *address = ask_to_prepare(self, "link", number, caching, executable->layouts);
  if (address) executable->handle.pointer = PyLong_AsVoidPtr(address);
  return conclude(gil, address);
}

/* Commands */

static PyObject *ranges_of(const tsm_step *step) {
  PyObject *ranges = PyTuple_New(step->binding_count);
  for (size_t i = 0; ranges && i < step->binding_count; i++) {
    tsm_binding binding = step->bindings[i];
    tsm_value target =
        binding.buffer ? tsm_reference(TSM_BUFFER, binding.buffer) : tsm_integer(binding.slot);
    tsm_value range[] = {target, tsm_integer(binding.offset), tsm_integer(binding.length)};
    tsm_python_put(&ranges, i, objects_of(range, 3));
  }
  return ranges;
}

static PyObject *describe(const tsm_step *step) {
  PyObject *ranges = ranges_of(step);
  PyObject *constants = ranges ? tsm_python_integers(step->constants, step->constant_count) : NULL;
  if (!step->executable) return Py_BuildValue("(iNN)", step->opcode, ranges, constants);
  return Py_BuildValue("(iNNOLN)", step->opcode, ranges, constants,
                       step->executable->handle.pointer, (long long)step->ordinal,
                       tsm_python_integers(step->grid, 3));
}

static tsm_status record(tsm_device *self, tsm_recording *recording) {
  size_t count = 0, place = 0;
  for (const tsm_step *step = recording->first; step; step = step->next) count++;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *steps = PyTuple_New((Py_ssize_t)count);
  for (const tsm_step *step = recording->first; steps && step; step = step->next) {
    tsm_python_put(&steps, place++, describe(step));
  }
  PyObject *commands = ask(self, "record", "(N)", steps);
  recording->handle = handle_of(commands);
  return conclude(gil, commands);
}

static bool is_blank(tsm_value slot) {
  const tsm_buffer *buffer = tsm_as(TSM_BUFFER, slot);
  return buffer && buffer->is_blank;
}

static PyObject *blank_slots(const tsm_execution *execution) {
  size_t count = 0, place = 0;
  for (uint32_t slot = 0; slot < execution->slot_count; slot++) {
    count += is_blank(execution->table[slot]);
  }
  PyObject *slots = PyTuple_New((Py_ssize_t)count);
  for (uint32_t slot = 0; slots && slot < execution->slot_count; slot++) {
    if (is_blank(execution->table[slot]))
      tsm_python_put(&slots, place++, PyLong_FromLongLong(slot));
  }
  return slots;
}

static tsm_status execute(tsm_device *self, tsm_execution *execution) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *answer =
      ask(self, "execute", "(ONNNLi)", execution->recording->handle.pointer,
          objects_of(execution->table, execution->slot_count),
          objects_of(execution->parameters, execution->parameter_count), blank_slots(execution),
          (long long)execution->checkpoint, execution->times != NULL);
  PyObject *times;
  long long begun;
  if (answer && PyArg_ParseTuple(answer, "iLO", &execution->failure, &begun, &times)) {
    execution->begun = begun;
    size_t size = 2 * sizeof(int64_t) * execution->recording->dispatch_count;
    if (execution->times && PyBytes_Size(times) == (Py_ssize_t)size) {
      memcpy(execution->times, PyBytes_AsString(times), size);
    }
  }
  tsm_status status = conclude(gil, answer);
  return execution->failure ? TSM_RUN_ERROR : status;
}

/* The devices */

static void finalize_device(tsm_object *self) { close_object(((python_device *)self)->resources); }

static tsm_cpu_device *create(PyObject *resources) {
  python_device *device = tsm_object_create(sizeof *device, finalize_device);
  if (!device) return NULL;
  Py_IncRef(device->resources = resources);
  return &device->cpu;
}

tsm_device *tsm_python_device_create(PyObject *resources, int64_t memory_bytes,
                                     bool shares_host_memory) {
  tsm_device *device = (tsm_device *)create(resources);
  if (!device) return NULL;
  device->memory_bytes = memory_bytes;
  device->shares_host_memory = shares_host_memory;
  device->allocate = allocate;
  device->import_weight = import_weight;
  device->read = read_buffer;
  device->write = write_buffer;
  device->prepare = prepare;
  device->record = record;
  device->execute = execute;
  return device;
}

tsm_device *tsm_python_cpu_create(PyObject *resources, int64_t memory_bytes, tsm_queue *queue,
                                  const tsm_weight *weights) {
  tsm_cpu_device *cpu = create(resources);
  if (!cpu) return NULL;
  tsm_cpu_device_init(cpu, memory_bytes);
  cpu->device.prepare = link_kernels;
  cpu->queue = queue;
  cpu->weights = weights;
  return &cpu->device;
}

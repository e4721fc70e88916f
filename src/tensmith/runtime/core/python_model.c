/* Machines and models as Python functions, which runtime/native.py describes. None of them holds
 * the GIL while it works or waits. */
#include <string.h>

#include "failure.h"
#include "invocation.h"
#include "python_arrays.h"
#include "python_device.h"
#include "recording.h"
#include "tensor.h"

static PyObject *error_types; /* By status. */

/* An exception that Python's own code has raised comes first. */
static PyObject *raise_error(tsm_status status) {
  if (PyErr_Occurred()) return NULL;
  const char *text = tsm_last_error();
  PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
  if (message) PyErr_SetObject(PyTuple_GetItem(error_types, (Py_ssize_t)status), message);
  Py_DecRef(message);
  return NULL;
}

static PyObject *none_or_error(tsm_status status) {
  return status || PyErr_Occurred() ? raise_error(status) : Py_BuildValue("");
}

static tsm_status poll_signals(void) {
  PyGILState_STATE gil = PyGILState_Ensure();
  tsm_status status = PyErr_CheckSignals() < 0 ? TSM_RUN_ERROR : TSM_OK;
  PyGILState_Release(gil);
  return status;
}

/* Machines and models travel in capsules. */

static void *inside(PyObject *capsule) { return PyCapsule_GetPointer(capsule, NULL); }

static void free_machine(PyObject *capsule) { tsm_object_release(inside(capsule)); }

static void free_model(PyObject *capsule) { tsm_close(inside(capsule)); }

static PyObject *start_machine(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  const char *image = PyBytes_AsString(arguments[0]);
  PyObject *resources = arguments[1];
  int64_t memory_bytes = PyLong_AsLongLong(arguments[2]);
  bool shares_host_memory = PyLong_AsLongLong(arguments[3]);
  tsm_queue *queue = PyLong_AsVoidPtr(arguments[4]);
  const tsm_weight *weights = PyLong_AsVoidPtr(arguments[5]);
  if (PyErr_Occurred()) return NULL;
  tsm_device *device = queue
                           ? tsm_python_cpu_create(resources, memory_bytes, queue, weights)
                           : tsm_python_device_create(resources, memory_bytes, shares_host_memory);
  if (!device) return PyErr_NoMemory();
  tsm_machine *machine;
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = tsm_machine_create(image, device, poll_signals, &machine);
  PyEval_RestoreThread(thread);
  tsm_object_release(device);
  PyObject *capsule = status ? raise_error(status) : PyCapsule_New(machine, NULL, free_machine);
  if (!capsule) tsm_object_release(machine);
  return capsule;
}

static PyObject *idle_arenas(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_machine *machine = inside(arguments[0]);
  int64_t arenas = 0, bytes = 0;
  tsm_lock(&machine->lock);
  const tsm_buffer *lists[] = {machine->arenas.idle_small, machine->arenas.idle_large};
  for (int i = 0; i < 2; i++) {
    for (const tsm_buffer *each = lists[i]; each; each = each->next_idle, arenas++) {
      bytes += each->size;
    }
  }
  tsm_unlock(&machine->lock);
  return Py_BuildValue("(LL)", (long long)arenas, (long long)bytes);
}

static PyObject *model_or_error(tsm_status status, tsm_model *model) {
  PyObject *capsule = status ? raise_error(status) : PyCapsule_New(model, NULL, free_model);
  if (!capsule) tsm_close(model);
  return capsule;
}

static PyObject *create_model(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_machine *machine = inside(arguments[0]);
  tsm_model *model;
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = tsm_model_create(machine, &model);
  PyEval_RestoreThread(thread);
  return model_or_error(status, model);
}

/* Calls */

static tsm_status tell_observer(void *observer, const tsm_recording *recording,
                                int64_t submitted_ns, const int64_t *times) {
  int64_t elapsed_ns = tsm_now_ns() - submitted_ns;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *dispatches = PyTuple_New(recording->dispatch_count);
  size_t place = 0;
  for (const tsm_step *step = recording->first; dispatches && step; step = step->next) {
    if (step->opcode != TSM_OP_DISPATCH) continue;
    const int64_t *own = times + 2 * place;
    int64_t span[] = {step->site, own[0] - times[0], own[1] - own[0]};
    tsm_python_put(&dispatches, place++, tsm_python_integers(span, 3));
  }
  PyObject *answer = PyObject_CallFunction(observer, "NL", dispatches, (long long)elapsed_ns);
  Py_DecRef(answer);
  PyGILState_Release(gil);
  return answer ? TSM_OK : TSM_RUN_ERROR;
}

/* Returns false for inputs that Python has to convert first, or if it raises. */
static bool view_inputs(PyObject *sequence, PyObject *dtypes, bool may_be_resident,
                        const tsm_signature *signature, tsm_arrays *inputs) {
  if (!tsm_arrays_view(sequence, dtypes, may_be_resident, inputs)) return false;
  for (size_t i = 0; i < inputs->count; i++) {
    inputs->tensors[i].dtype = signature->inputs[i].dtype;
    if (inputs->views[i].len && !tsm_is_aligned(&inputs->tensors[i])) return false;
  }
  return true;
}

static PyObject *invoke(tsm_invocation *call, PyObject *dtypes) {
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = tsm_invoke(call);
  PyEval_RestoreThread(thread);
  PyObject *result = NULL;
  /* Whoever gets a KeyboardInterrupt and no outputs expects the state to be as it was. */
  if (status || (call->draft.model && PyErr_CheckSignals() < 0)) {
    raise_error(status);
  } else if (PyTuple_Size(dtypes) == 1) {
    result = tsm_array_of(call->outputs, PyTuple_GetItem(dtypes, 0));
  } else {
    result = tsm_arrays_of(call->outputs, dtypes);
  }
  tsm_invocation_end(call, result != NULL);
  return result;
}

static PyObject *call_with(PyObject *const *arguments, bool is_placed, tsm_invocation *call) {
  call->model = inside(arguments[0]);
  call->entry = (uint32_t)PyLong_AsLongLong(arguments[1]);
  call->poll = poll_signals;
  const tsm_signature *signature = &call->model->machine->program->signatures[call->entry];
  tsm_arrays inputs;
  bool are_ready = view_inputs(arguments[2], arguments[3], is_placed, signature, &inputs);
  call->inputs = inputs.tensors;
  call->input_handles = inputs.objects;
  call->are_resident = inputs.are_resident;
  PyObject *result = are_ready ? invoke(call, arguments[4]) : none_or_error(TSM_OK);
  tsm_arrays_close(&inputs);
  return result;
}

static PyObject *call_entry(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self;
  tsm_invocation call = {0};
  if (count > 5) call.observer = (tsm_observer){tell_observer, arguments[5]};
  return call_with(arguments, false, &call);
}

static PyObject *call_placed(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_invocation call = {.keeps_outputs = PyLong_AsLongLong(arguments[5])};
  return call_with(arguments, true, &call);
}

static PyObject *check_inputs(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_program *program;
  tsm_status status = tsm_program_unpack(PyBytes_AsString(arguments[0]), &program);
  if (status) return raise_error(status);
  tsm_arrays inputs;
  if (view_inputs(arguments[1], arguments[2], false, program->signatures, &inputs)) {
    status = tsm_check_inputs(program, 0, inputs.tensors);
  }
  tsm_arrays_close(&inputs);
  tsm_free(program);
  return none_or_error(status);
}

/* State */

static PyObject *reset(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self;
  tsm_model *model = inside(arguments[0]);
  int64_t row = count > 1 ? PyLong_AsLongLong(arguments[1]) : 0;
  if (PyErr_Occurred()) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = count > 1 ? tsm_reset_row(model, row) : tsm_reset(model);
  PyEval_RestoreThread(thread);
  return none_or_error(status);
}

static PyObject *clone_model(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_model *model = inside(arguments[0]), *clone;
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = tsm_clone(model, &clone);
  PyEval_RestoreThread(thread);
  return model_or_error(status, clone);
}

static PyObject *get_lengths(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_model *model = inside(arguments[0]);
  size_t rows = tsm_row_count(model);
  int64_t *lengths = tsm_allocate(rows * sizeof *lengths, TSM_PLAIN);
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = lengths ? tsm_row_lengths(model, lengths, rows) : tsm_out_of_memory();
  PyEval_RestoreThread(thread);
  PyObject *result = status ? raise_error(status) : tsm_python_integers(lengths, rows);
  tsm_free(lengths);
  return result;
}

static PyObject *truncate_state(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self;
  tsm_model *model = inside(arguments[0]);
  int64_t length = PyLong_AsLongLong(arguments[1]);
  int64_t row = count > 2 ? PyLong_AsLongLong(arguments[2]) : 0;
  if (PyErr_Occurred()) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status =
      count > 2 ? tsm_truncate_row(model, row, length) : tsm_truncate(model, length);
  PyEval_RestoreThread(thread);
  return none_or_error(status);
}

static PyObject *save_state(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_model *model = inside(arguments[0]);
  uint32_t tensor_count = model->machine->program->state_count;
  tsm_output *copies = tsm_outputs_create(tensor_count);
  PyThreadState *thread = PyEval_SaveThread();
  tsm_status status = copies ? tsm_state_read(model, copies) : tsm_out_of_memory();
  PyEval_RestoreThread(thread);
  PyObject *arrays = status ? raise_error(status) : tsm_arrays_of(copies, arguments[1]);
  tsm_outputs_free(copies, tensor_count);
  return arrays;
}

static PyObject *restore_state(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  (void)self, (void)count;
  tsm_model *model = inside(arguments[0]);
  const char *dtype_numbers = PyBytes_AsString(arguments[3]);
  tsm_arrays saved;
  tsm_status status = tsm_fail(TSM_LOAD_ERROR, "a tensor is no contiguous array");
  if (tsm_arrays_view(arguments[1], arguments[2], false, &saved)) {
    for (size_t i = 0; i < saved.count; i++) saved.tensors[i].dtype = (tsm_dtype)dtype_numbers[i];
    PyThreadState *thread = PyEval_SaveThread();
    status = tsm_restore_state(model, saved.tensors, saved.count);
    PyEval_RestoreThread(thread);
  }
  tsm_arrays_close(&saved);
  return none_or_error(status);
}

/* Adds the functions to a module. */
TSM_EXPORT PyObject *tsm_python_runtime(PyObject *module, PyObject *ndarray, PyObject *errors) {
  static PyMethodDef methods[] = {
      {"start_machine", start_machine, METH_FASTCALL, NULL},
      {"idle_arenas", idle_arenas, METH_FASTCALL, NULL},
      {"create_model", create_model, METH_FASTCALL, NULL},
      {"call", call_entry, METH_FASTCALL, NULL},
      {"call_placed", call_placed, METH_FASTCALL, NULL},
      {"check_inputs", check_inputs, METH_FASTCALL, NULL},
      {"reset", reset, METH_FASTCALL, NULL},
      {"clone", clone_model, METH_FASTCALL, NULL},
      {"lengths", get_lengths, METH_FASTCALL, NULL},
      {"truncate", truncate_state, METH_FASTCALL, NULL},
      {"save_state", save_state, METH_FASTCALL, NULL},
      {"restore_state", restore_state, METH_FASTCALL, NULL},
      {NULL, NULL, 0, NULL},
  };
  Py_IncRef(error_types = errors);
  if (!tsm_arrays_init(ndarray) || PyModule_AddFunctions(module, methods) < 0) return NULL;
  return Py_BuildValue("");
}

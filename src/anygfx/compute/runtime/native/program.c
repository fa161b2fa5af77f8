// Runs a program: takes its memory, fills in its kernels' arguments, and hands them to the driver.

#include "program.h"

typedef struct {
  u32 grid[3], block[3], shared_bytes;
  void *stream, *attributes;
  u32 attribute_count;
} CudaLaunchConfig;

typedef int CudaLaunch(const CudaLaunchConfig *, void *function, void **parameters, void **extra);
typedef int HipLaunch(void *function, u32, u32, u32, u32, u32, u32, u32 shared_bytes, void *stream,
                      void **parameters, void **extra);

enum { BUFFER_POINTER = 1, BUFFER_SIZE = 2, CUDA_END = 0, HIP_END = 3 };

// Returns 0 once the kernel is queued.
static int launch_by_driver(const DriverLaunch *call, void *arguments, size_t size, void *stream) {
  const u32 *grid = call->grid, *block = call->block;
  void *extra[] = {(void *)BUFFER_POINTER, arguments, (void *)BUFFER_SIZE, &size, (void *)CUDA_END};
  if (call->driver == BY_CUDA) {
    const CudaLaunchConfig config = {
        {grid[0], grid[1], grid[2]},
        {block[0], block[1], block[2]},
        call->shared_bytes,
        stream,
        call->attributes,
        call->attribute_count,
    };
    return ((CudaLaunch *)call->launch)(&config, call->function, NULL, extra);
  }
  int current;
  if (call->get_device && (call->get_device(&current) || current != call->ordinal)) return -1;
  extra[4] = (void *)HIP_END;
  return ((HipLaunch *)call->launch)(call->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                     call->shared_bytes, stream, NULL, extra);
}

static int launch(const Step *step, const u64 *slots, PyObject *handle) {
  const size_t size = step->arguments.count;
  char arguments[size + 1] __attribute__((aligned(16)));
  memcpy(arguments, step->arguments.items, size);
  FOR_EACH(patch, step->patches) {
    const u64 word = slots[patch->slot] + patch->addend;
    __builtin_memcpy(arguments + patch->offset, &word, sizeof word);
  }
  if (step->call.driver != BY_PYTHON && size) {
    void *stream = PyLong_AsVoidPtr(handle);
    void *thread = PyEval_SaveThread();  // a launch waits while the driver's queue is full
    const int status = launch_by_driver(&step->call, arguments, size, stream);
    PyEval_RestoreThread(thread);
    if (!status) return 0;
  }
  PyObject *packed = PyBytes_FromStringAndSize(arguments, size);
  PyObject *result = packed ? PyObject_CallFunctionObjArgs(step->launcher, packed, handle, NULL) : NULL;
  Py_DecRef(packed);
  Py_DecRef(result);
  return result ? 0 : -1;
}

static int fill_slots(const Program *program, Values values, u64 *slots) {
  const ssize_t listed = values.list ? PyList_Size(values.list) : 0;
  if (listed < 0) return -1;
  if (values.word_count + listed != program->codes.count) {
    PyErr_SetString(PyExc_SystemError, "anygfx bug: a call and its plan disagree on the number of values");
    return -1;
  }
  for (size_t slot = 0; slot < values.word_count; ++slot) slots[slot] = values.words[slot];
  for (size_t slot = values.word_count; slot < program->codes.count; ++slot) {
    PyObject *value = PyList_GetItem(values.list, slot - values.word_count);
    if (program->codes.items[slot] == 'd') {
      const double real = PyFloat_AsDouble(value);
      __builtin_memcpy(&slots[slot], &real, sizeof real);
    } else if (program->codes.items[slot] == 'Q') {
      slots[slot] = PyLong_AsUnsignedLongLong(value);
    }
    if (PyErr_Occurred()) return -1;
  }
  return 0;
}

static int run_step(const Program *program, const Step *step, u64 *slots, PyObject *stream, PyObject *handle,
                    PyObject *owners, Held *held) {
  const Allocation *allocations = program->allocations.items;
  FOR_EACH(place, step->taken) {
    if (take_block(&allocations[*place], stream, &held[*place])) return -1;
    slots[allocations[*place].slot] = held[*place].address;
  }
  if (step->launcher != Py_None && launch(step, slots, handle)) return -1;
  FOR_EACH(place, step->freed) release_block(&allocations[*place], &held[*place]);
  FOR_EACH(place, step->dropped) {
    if (owners != Py_None && PyList_SetItem(owners, *place, new_reference(Py_None))) return -1;
  }
  return 0;
}

EXPORTED int run_program(const Program *program, Values values, PyObject *stream, PyObject *handle,
                         PyObject *owners, Held *held) {
  u64 *slots = PyMem_Calloc(program->slot_count + 1, sizeof *slots);
  int status = slots ? fill_slots(program, values, slots) : (PyErr_NoMemory(), -1);
  FOR_EACH(step, program->steps) {
    if (status || (status = run_step(program, step, slots, stream, handle, owners, held))) break;
  }
  PyMem_Free(slots);
  if (!status && program->after != Py_None) {
    PyObject *result = PyObject_CallFunctionObjArgs(program->after, stream, NULL);
    status = result ? 0 : -1;
    Py_DecRef(result);
  }
  for (size_t place = 0; status && place < program->allocations.count; ++place) {
    release_block(&program->allocations.items[place], &held[place]);
  }
  return status;
}

// Takes the values, the stream, its handle and the owners. Returns the allocations, with None for each
// temporary.
static PyObject *run_from_python(PyObject *pinned, PyObject *const *arguments, ssize_t count) {
  const Program *program = structure_of(pinned);
  if (count != 4) return PyErr_SetString(PyExc_SystemError, "anygfx bug: a run takes four arguments"), NULL;
  Held *held = PyMem_Calloc(program->allocations.count + 1, sizeof *held);
  PyObject *memories = held ? PyList_New(program->allocations.count) : PyErr_NoMemory();
  if (memories &&
      run_program(program, (Values){.list = arguments[0]}, arguments[1], arguments[2], arguments[3], held)) {
    Py_DecRef(memories);
    memories = NULL;
  }
  for (size_t place = 0; memories && place < program->allocations.count; ++place) {
    PyList_SetItem(memories, place, held[place].memory ? held[place].memory : new_reference(Py_None));
  }
  PyMem_Free(held);
  return memories;
}

EXPORTED PyObject *new_runner(PyObject *pinned) {
  static const PyMethodDef method = {"run", run_from_python, METH_FASTCALL, NULL};
  return PyCFunction_NewEx(&method, pinned, NULL);
}

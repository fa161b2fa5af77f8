// Takes blocks from the pool of runtime/memory.py and returns them, as its Python does. All else is left to
// that.

#include "program.h"

enum { ADDRESS, NBYTES, WRITER, READERS, WRITABLE, SHARED_AT, RELEASE, BLOCK, POOL, FIELDS };
static const char *const field_names[FIELDS] = {
    "address", "nbytes", "writer", "readers", "writable", "shared_at", "release", "block", "pool",
};
static ssize_t field_offsets[FIELDS];
static PyObject *pooled_type, *general_finalizer, *no_readers, *address_name;

static PyObject **field(PyObject *memory, int which) {
  return (PyObject **)((char *)memory + field_offsets[which]);
}

static PyObject *idle_blocks(const Pool *pool, PyObject *stream) {
  PyObject *id = PyLong_FromVoidPtr(stream);
  PyObject *blocks = id ? PyDict_GetItemWithError(pool->idle, id) : NULL;
  Py_DecRef(id);
  return blocks;
}

// The block holds its stream, whose list therefore still exists.
static int give_back(const Pool *pool, PyObject *block) {
  PyObject *blocks = idle_blocks(pool, PyTuple_GetItem(block, 1));
  pool->usage->used -= pool->size;
  return blocks ? PyList_Append(blocks, block) : -1;
}

static PyObject *new_memory(const Allocation *allocation, const Pool *pool, PyObject *block) {
  PyObject *memory = PyType_GenericAlloc(pooled_type, 0);
  PyObject *const values[FIELDS] = {
      [ADDRESS] = PyTuple_GetItem(block, 0),
      [NBYTES] = pool->nbytes,
      [WRITER] = PyTuple_GetItem(block, 1),
      [READERS] = no_readers,
      [WRITABLE] = Py_True,
      [SHARED_AT] = Py_None,
      [RELEASE] = pool->release,
      [BLOCK] = block,
      [POOL] = allocation->pool,
  };
  for (int which = 0; memory && which < FIELDS; ++which) *field(memory, which) = new_reference(values[which]);
  return memory;
}

static int take_new_block(const Allocation *allocation, PyObject *stream, Held *held) {
  held->memory = PyObject_CallFunctionObjArgs(allocation->supply, stream, NULL);
  PyObject *address = held->memory ? PyObject_GetAttr(held->memory, address_name) : NULL;
  if (!address) return -1;
  held->address = PyLong_AsUnsignedLongLongMask(address);
  Py_DecRef(address);
  return 0;
}

int take_block(const Allocation *allocation, PyObject *stream, Held *held) {
  const Pool *pool = structure_of(allocation->pool);
  PyObject *blocks = idle_blocks(pool, stream);
  const ssize_t count = blocks ? PyList_Size(blocks) : 0;
  if (!count) return PyErr_Occurred() ? -1 : take_new_block(allocation, stream, held);

  PyObject *block = new_reference(PyList_GetItem(blocks, count - 1));
  if (PyList_SetSlice(blocks, count - 1, count, NULL)) {
    Py_DecRef(block);
    return -1;
  }
  pool->usage->used += pool->size;
  if (pool->usage->used > pool->usage->peak) pool->usage->peak = pool->usage->used;
  held->block = block;
  held->address = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(block, 0));
  if (!allocation->is_kept) return 0;

  if (!(held->memory = new_memory(allocation, pool, block))) return -1;
  held->block = NULL;
  Py_DecRef(block);
  return 0;
}

void release_block(const Allocation *allocation, Held *held) {
  if (held->block) give_back(structure_of(allocation->pool), held->block);
  Py_DecRef(held->block);
  Py_DecRef(held->memory);
  held->block = held->memory = NULL;
}

static PyObject *finalize(PyObject *memory, PyObject *unused) {
  (void)unused;
  const Pool *pool = structure_of(*field(memory, POOL));
  PyObject *block = *field(memory, BLOCK);
  const int is_as_taken = *field(memory, RELEASE) == pool->release && *field(memory, READERS) == no_readers &&
                          *field(memory, WRITER) == PyTuple_GetItem(block, 1);
  if (!is_as_taken) return PyObject_CallFunctionObjArgs(general_finalizer, memory, NULL);
  return give_back(pool, block) && PyErr_Occurred() ? NULL : new_reference(Py_None);
}

static void find_fields(PyObject *type) {
  for (const PyMemberDef *member = PyType_GetSlot(type, Py_tp_members); member->name; ++member) {
    for (int which = 0; which < FIELDS; ++which) {
      if (!strcmp(member->name, field_names[which])) field_offsets[which] = member->offset;
    }
  }
}

// Returns the finalizer for `pooled`, a subclass of `memory`.
EXPORTED PyObject *set_up_pool(PyObject *memory, PyObject *pooled, PyObject *finalizer, PyObject *address) {
  static const PyMethodDef method = {"__del__", finalize, METH_NOARGS, NULL};
  find_fields(memory);
  find_fields(pooled);
  pooled_type = new_reference(pooled);
  general_finalizer = new_reference(finalizer);
  address_name = new_reference(address);
  no_readers = PyTuple_New(0);
  return PyDescr_NewMethod(pooled, &method);
}

// The parts of CPython's stable ABI that we call. Many installations have no Python.h.

#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ssize_t;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;

#define NULL ((void *)0)
#define EXPORTED __attribute__((visibility("default")))

// An array that Python's `span` made, and a loop over one.
#define SPAN(Item)     \
  struct {             \
    const Item *items; \
    size_t count;      \
  }
#define FOR_EACH(item, span) for (__auto_type item = (span).items; item < (span).items + (span).count; ++item)

typedef struct PyObject {
  ssize_t references;
  struct PyObject *type;
} PyObject;

typedef struct {
  const char *name;
  void *function;
  int flags;
  const char *doc;
} PyMethodDef;
enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_NOARGS = 4, METH_O = 8, METH_FASTCALL = 0x80 };

typedef struct {
  const char *name;
  int type;
  ssize_t offset;
  int flags;
  const char *doc;
} PyMemberDef;
enum { Py_tp_members = 72 };

#pragma GCC visibility push(default)
extern PyObject _Py_NoneStruct, _Py_TrueStruct, *PyExc_Exception, *PyExc_SystemError;
extern PyObject PyBool_Type, PyFloat_Type, PyList_Type, PyLong_Type, PyTuple_Type, PyUnicode_Type;

void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *);  // takes NULL too
PyObject *PyBytes_FromStringAndSize(const void *, ssize_t);
PyObject *PyCFunction_NewEx(const PyMethodDef *, PyObject *self, PyObject *module);
PyObject *PyDescr_NewMethod(PyObject *type, const PyMethodDef *);
PyObject *PyDict_GetItemWithError(PyObject *, PyObject *key);
int PyDict_Next(PyObject *, ssize_t *place, PyObject **key, PyObject **value);
void PyErr_Clear(void);
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
void PyErr_NormalizeException(PyObject **type, PyObject **value, PyObject **traceback);
int PyErr_ExceptionMatches(PyObject *);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyErr_SetObject(PyObject *type, PyObject *value);
void PyErr_SetString(PyObject *type, const char *);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
double PyFloat_AsDouble(PyObject *);
int PyList_Append(PyObject *, PyObject *);
PyObject *PyList_GetItem(PyObject *, ssize_t);
PyObject *PyList_New(ssize_t);
int PyList_SetItem(PyObject *, ssize_t, PyObject *stolen);
int PyList_SetSlice(PyObject *, ssize_t, ssize_t, PyObject *);
ssize_t PyList_Size(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *overflow);
unsigned long long PyLong_AsUnsignedLongLong(PyObject *);
unsigned long long PyLong_AsUnsignedLongLongMask(PyObject *);
void *PyLong_AsVoidPtr(PyObject *);
PyObject *PyLong_FromVoidPtr(void *);
void *PyMem_Calloc(size_t, size_t);
void PyMem_Free(void *);
void *PyMem_Realloc(void *, size_t);
PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
PyObject *PyObject_GetAttr(PyObject *, PyObject *name);
ssize_t PyObject_Hash(PyObject *);
int PyObject_SetAttr(PyObject *, PyObject *name, PyObject *);
ssize_t PyObject_Size(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, ssize_t);
PyObject *PyTuple_New(ssize_t);
int PyTuple_SetItem(PyObject *, ssize_t, PyObject *stolen);
ssize_t PyTuple_Size(PyObject *);
PyObject *PyType_GenericAlloc(PyObject *, ssize_t);
void *PyType_GetSlot(PyObject *, int);
const char *PyUnicode_AsUTF8AndSize(PyObject *, ssize_t *);

void *memcpy(void *, const void *, size_t);
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
int strcmp(const char *, const char *);
#pragma GCC visibility pop

#define Py_None (&_Py_NoneStruct)
#define Py_True (&_Py_TrueStruct)

static inline PyObject *new_reference(PyObject *object) {
  Py_IncRef(object);
  return object;
}

// The structure behind what Python's `pinned` returned.
static inline void *structure_of(PyObject *pinned) { return PyLong_AsVoidPtr(PyTuple_GetItem(pinned, 0)); }

// The kernel that PyTorch calls for a replayed operator. It looks the call up by its signature, runs the
// program and makes the results. A call that is new, or in any way unusual, goes to replay.py. shortcut.py
// fills the structures.

#include "program.h"

// From DLPack's ABI, through which PyTorch shows and makes tensors with no Python in between.
typedef struct {
  void *data;
  i32 device_type, device_id, ndim;
  u32 dtype;
  const i64 *shape, *strides;
  u64 byte_offset;
} DLTensor;

typedef struct {
  u32 major, minor;
  void *context, *deleter;
  u64 flags;
  DLTensor tensor;
} DLManagedTensor;

typedef struct {
  u32 major, minor;
  void *previous, *allocate, *export;
  int (*import)(DLManagedTensor *, PyObject **);
  int (*show)(PyObject *, DLTensor *);
} DLPackExchange;

enum { DL_EXTENSION_DEVICE = 12, DL_COMPLEX = 5 };

static struct Torch {
  const DLPackExchange *exchange;
  PyObject *calls;  // by signature, each a pinned Call
  PyObject *tensor, *parameter, *size, *dtype, *layout, *memory_format, *device;  // types
  PyObject *default_dtype, *is_neg, *is_conj, *untyped_storage, *dtype_name, *memory_name;
  PyObject *out_of_memory, *translated;  // our error, and the function that makes PyTorch's of it
} torch;

typedef struct {
  PyObject *general;  // takes the signature or None, the arguments and the keywords
  u32 id, takes_numbers;
} Kernel;

// The bytes of an argument, for finding whether one that is written shares memory with another.
typedef struct {
  u64 start, size;  // in a Call, `start` is the slot of the address
  u32 is_written;
} Extent;

enum { CONSTANT, ARGUMENT, NEW_TENSOR, TUPLE, LIST };

// A sequence's items follow it.
typedef struct {
  u32 kind;
  u32 number;  // an argument's place, an allocation's, or a sequence's length
  PyObject *constant;
  DLTensor layout;
} Result;

typedef struct {
  const Program *program;
  PyObject *owner;  // of the program, its kernels and its tables
  PyObject *stream, *handle, *backlog, *captures;
  PyObject *draw;  // None, or gives the list of values that random numbers need
  SPAN(Extent) extents;
  SPAN(Result) results;
} Call;

// A growing array of words, which starts on the stack.
enum { WORDS_AT_HAND = 160 };
typedef struct {
  u64 *items;
  size_t count, room;
  u64 at_hand[WORDS_AT_HAND];
} Words;

typedef struct {
  Words signature, values, tensors;
  int takes_any_device, is_unusual;
} Description;

static void start(Words *words) {
  words->items = words->at_hand;
  words->count = 0;
  words->room = WORDS_AT_HAND;
}

static void finish(Words *words) {
  if (words->items != words->at_hand) PyMem_Free(words->items);
}

static void start_describing(Description *description, int takes_any_device) {
  description->takes_any_device = takes_any_device;
  description->is_unusual = 0;
  start(&description->signature), start(&description->values), start(&description->tensors);
}

static void finish_describing(Description *description) {
  finish(&description->signature), finish(&description->values), finish(&description->tensors);
}

static int grow(Words *words) {
  u64 *items = PyMem_Realloc(NULL, 4 * words->room * sizeof *items);
  if (!items) return -1;
  memcpy(items, words->items, words->count * sizeof *items);
  finish(words);
  words->items = items;
  words->room *= 4;
  return 0;
}

static inline void append(Description *description, Words *words, u64 word) {
  if (words->count == words->room && grow(words)) description->is_unusual = 1;
  else words->items[words->count++] = word;
}

static inline void sign(Description *description, u64 word) {
  append(description, &description->signature, word);
}

// For a new reference to an object of which there is only ever one, such as True or a dtype.
static void sign_singleton(Description *description, PyObject *object) {
  description->is_unusual |= !object;
  sign(description, (u64)object);
  Py_DecRef(object);
}

static void describe_tensor(Description *description, PyObject *tensor) {
  DLTensor shown;
  if (torch.exchange->show(tensor, &shown) ||
      !(description->takes_any_device || (shown.device_type == DL_EXTENSION_DEVICE && !shown.device_id))) {
    description->is_unusual = 1;
    return;
  }
  const u64 address = (u64)shown.data + shown.byte_offset;
  sign(description, (u64)torch.tensor);
  sign(description,
       (u64)shown.device_type << 48 | (u64)(u16)shown.device_id << 32 | shown.ndim << 4 | (address & 15));
  for (int axis = 0; axis < shown.ndim; ++axis) {
    sign(description, shown.shape[axis]);
    sign(description, shown.strides[axis]);
  }
  append(description, &description->values, address);
  append(description, &description->tensors, (u64)tensor);
  sign_singleton(description, PyObject_GetAttr(tensor, torch.dtype_name));
  if (!description->is_unusual)
    sign_singleton(description, PyObject_CallFunctionObjArgs(torch.is_neg, tensor, NULL));
  if ((u8)shown.dtype == DL_COMPLEX && !description->is_unusual) {
    sign_singleton(description, PyObject_CallFunctionObjArgs(torch.is_conj, tensor, NULL));
  }
}

static void describe_number(Description *description, PyObject *number, int takes_numbers) {
  u64 word;
  if (number->type == &PyFloat_Type) {
    const double real = PyFloat_AsDouble(number);
    __builtin_memcpy(&word, &real, sizeof word);
  } else {
    int overflows;
    word = PyLong_AsLongLongAndOverflow(number, &overflows);
    description->is_unusual |= overflows;
  }
  sign(description, (u64)number->type | takes_numbers);
  append(description, takes_numbers ? &description->values : &description->signature, word);
}

static void describe_text(Description *description, PyObject *text) {
  ssize_t size = 0;
  const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
  description->is_unusual |= !bytes;
  sign(description, (u64)&PyUnicode_Type);
  sign(description, size);
  for (ssize_t at = 0; bytes && at < size; at += 8) {
    u64 word = 0;
    memcpy(&word, bytes + at, size - at < 8 ? size - at : 8);
    sign(description, word);
  }
}

// It gives the values that signature.py's `describe` gives, and tells apart all that that does. Each item
// begins with its type or with a singleton, which says how long it is, so two calls that differ can't run
// together.
static void describe(Description *description, PyObject *item, int takes_numbers) {
  PyObject *type = item->type;
  if (type == torch.tensor || type == torch.parameter) {
    describe_tensor(description, item);
  } else if (type == &PyLong_Type || type == &PyFloat_Type) {
    describe_number(description, item, takes_numbers);
  } else if (item == Py_None || type == &PyBool_Type || type == torch.dtype || type == torch.layout ||
             type == torch.memory_format) {
    sign(description, (u64)item);
  } else if (type == &PyList_Type || type == &PyTuple_Type || type == torch.size) {
    const int is_list = type == &PyList_Type;
    const ssize_t count = is_list ? PyList_Size(item) : PyTuple_Size(item);
    const int are_factors = is_list && count && PyList_GetItem(item, 0)->type == &PyFloat_Type;
    sign(description, (u64)&PyList_Type);
    sign(description, count);
    for (ssize_t at = 0; at < count && !description->is_unusual; ++at) {
      describe(description, is_list ? PyList_GetItem(item, at) : PyTuple_GetItem(item, at),
               takes_numbers && are_factors);
    }
  } else if (type == &PyUnicode_Type) {
    describe_text(description, item);
  } else if (type == torch.device) {
    sign(description, (u64)type);
    sign(description, PyObject_Hash(item));  // its type and index, side by side
  } else {
    description->is_unusual = 1;
  }
}

// Returns NULL, with no error, for a call that is left to Python.
static PyObject *signature_of(Description *description, const Kernel *kernel, PyObject *arguments,
                              PyObject *keywords) {
  const ssize_t count = PyTuple_Size(arguments);
  sign(description, (u64)kernel->id << 32 | count);
  sign_singleton(description, PyObject_CallFunctionObjArgs(torch.default_dtype, NULL));
  for (ssize_t at = 0; at < count && !description->is_unusual; ++at) {
    describe(description, PyTuple_GetItem(arguments, at), kernel->takes_numbers);
  }
  PyObject *name, *item;
  for (ssize_t at = 0; keywords && !description->is_unusual && PyDict_Next(keywords, &at, &name, &item);) {
    describe_text(description, name);
    if (!description->is_unusual) describe(description, item, kernel->takes_numbers);
  }
  const Words *words = &description->signature;
  return description->is_unusual ? NULL : PyBytes_FromStringAndSize(words->items, words->count * sizeof(u64));
}

static int by_start(const void *first, const void *second) {
  const u64 a = ((const Extent *)first)->start, b = ((const Extent *)second)->start;
  return (a > b) - (a < b);
}

static int may_overlap(const Call *call, const u64 *values) {
  const size_t count = call->extents.count;
  if (count < 2) return 0;
  Extent *extents = PyMem_Realloc(NULL, count * sizeof *extents);
  if (!extents) return 1;
  for (size_t at = 0; at < count; ++at) {
    extents[at] = call->extents.items[at];
    extents[at].start = values[extents[at].start];
  }
  qsort(extents, count, sizeof *extents, by_start);
  u64 end = 0, written_end = 0;
  size_t at = 0;
  for (; at < count && extents[at].start >= (extents[at].is_written ? end : written_end); ++at) {
    const u64 own_end = extents[at].start + extents[at].size;
    if (extents[at].is_written) written_end = own_end;
    if (own_end > end) end = own_end;
  }
  PyMem_Free(extents);
  return at < count;
}

// As device/tensors.py makes it: the storage's Python object holds the Memory.
static PyObject *new_tensor(const Result *result, const Held *held) {
  static DLManagedTensor managed = {.major = 1};  // PyTorch looks for its deleter when the tensor dies
  managed.tensor = result->layout;
  managed.tensor.data = (void *)held->address;
  PyObject *tensor = NULL;
  if (torch.exchange->import(&managed, &tensor)) return NULL;
  PyObject *storage = PyObject_CallFunctionObjArgs(torch.untyped_storage, tensor, NULL);
  const int failed = !storage || PyObject_SetAttr(storage, torch.memory_name, held->memory);
  Py_DecRef(storage);
  if (failed) Py_DecRef(tensor);
  return failed ? NULL : tensor;
}

static PyObject *next_result(const Result **cursor, const u64 *tensors, const Held *held) {
  const Result *result = (*cursor)++;
  if (result->kind == CONSTANT) return new_reference(result->constant);
  if (result->kind == ARGUMENT) return new_reference((PyObject *)tensors[result->number]);
  if (result->kind == NEW_TENSOR) return new_tensor(result, &held[result->number]);
  PyObject *sequence = result->kind == LIST ? PyList_New(result->number) : PyTuple_New(result->number);
  for (u32 at = 0; sequence && at < result->number; ++at) {
    PyObject *item = next_result(cursor, tensors, held);
    if (!item) return Py_DecRef(sequence), NULL;
    (result->kind == LIST ? PyList_SetItem : PyTuple_SetItem)(sequence, at, item);
  }
  return sequence;
}

static void translate_error(void) {
  if (!PyErr_ExceptionMatches(torch.out_of_memory)) return;
  PyObject *type, *ours, *traceback;
  PyErr_Fetch(&type, &ours, &traceback);
  PyErr_NormalizeException(&type, &ours, &traceback);
  PyObject *theirs = PyObject_CallFunctionObjArgs(torch.translated, ours, NULL);
  if (theirs) PyErr_SetObject(theirs->type, theirs);
  Py_DecRef(theirs);
  Py_DecRef(type);
  Py_DecRef(ours);
  Py_DecRef(traceback);
}

static PyObject *run(const Call *call, const Description *description) {
  const Program *program = call->program;
  Values values = {description->values.items, description->values.count, NULL};
  if (call->draw != Py_None && !(values.list = PyObject_CallFunctionObjArgs(call->draw, NULL))) return NULL;
  PyObject *results = NULL;
  Held *held = PyMem_Calloc(program->allocations.count + 1, sizeof *held);
  if (!held) {
    PyErr_NoMemory();
  } else if (program->run(program, values, call->stream, call->handle, Py_None, held)) {
    translate_error();
  } else {
    const Result *cursor = call->results.items;
    results = next_result(&cursor, description->tensors.items, held);
    for (size_t place = 0; place < program->allocations.count; ++place) Py_DecRef(held[place].memory);
  }
  PyMem_Free(held);
  Py_DecRef(values.list);
  return results;
}

// Python will meet the same fault, and word it. An interrupt must go on.
static int forgives_error(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return 0;
  PyErr_Clear();
  return 1;
}

static PyObject *call_kernel(PyObject *pinned_kernel, PyObject *arguments, PyObject *keywords) {
  const Kernel *kernel = structure_of(pinned_kernel);
  Description description;
  start_describing(&description, 0);

  PyObject *results = NULL, *signature = signature_of(&description, kernel, arguments, keywords);
  PyObject *pinned_call = signature ? PyDict_GetItemWithError(torch.calls, signature) : NULL;
  const Call *call = pinned_call ? structure_of(pinned_call) : NULL;
  Py_IncRef(pinned_call);  // another thread may drop it from the cache during a launch
  if (call && !PyObject_Size(call->backlog) && !PyObject_Size(call->captures) &&
      !may_overlap(call, description.values.items)) {
    results = run(call, &description);
  } else if (forgives_error()) {
    PyObject *unknown = signature && !call ? signature : Py_None;
    results = PyObject_CallFunctionObjArgs(kernel->general, unknown, arguments, keywords ? keywords : Py_None,
                                           NULL);
  }
  Py_DecRef(pinned_call);
  Py_DecRef(signature);
  finish_describing(&description);
  return results;
}

// Takes a tuple of arguments on any device. Returns a list of their signature and their tensors' addresses,
// or None.
static PyObject *describe_arguments(PyObject *unused, PyObject *arguments) {
  (void)unused;
  Description description;
  start_describing(&description, 1);
  PyObject *signature = signature_of(&description, &(Kernel){0}, arguments, NULL), *list = NULL;
  if (signature && (list = PyList_New(1 + description.values.count))) {
    PyList_SetItem(list, 0, new_reference(signature));
    for (size_t at = 0; at < description.values.count; ++at) {
      PyList_SetItem(list, 1 + at, PyLong_FromVoidPtr((void *)description.values.items[at]));
    }
  }
  Py_DecRef(signature);
  finish_describing(&description);
  if (list && !PyErr_Occurred()) return list;
  Py_DecRef(list);
  return forgives_error() ? new_reference(Py_None) : NULL;
}

EXPORTED PyObject *set_up_shortcuts(PyObject *pinned_torch) {
  torch = *(struct Torch *)structure_of(new_reference(pinned_torch));
  return new_reference(Py_None);
}

EXPORTED PyObject *new_describer(void) {
  static const PyMethodDef method = {"describe", describe_arguments, METH_O, NULL};
  return PyCFunction_NewEx(&method, NULL, NULL);
}

EXPORTED PyObject *new_kernel(PyObject *pinned_kernel) {
  static const PyMethodDef method = {"replayed", call_kernel, METH_VARARGS | METH_KEYWORDS, NULL};
  return PyCFunction_NewEx(&method, pinned_kernel, NULL);
}

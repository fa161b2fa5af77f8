// The device's life in a process: opening it, loading the engine, and starting afresh after a fork.
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

Device device;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool is_open;
static struct stat identity;

const char *path_in_folder(char *buffer, size_t size, const char *prefix, const char *name) {
  Dl_info library;
  dladdr(&device, &library);
  int folder_length = strrchr(library.dli_fname, '/') - library.dli_fname;
  snprintf(buffer, size, "%.*s/%s%s", folder_length, library.dli_fname, prefix, name);
  return buffer;
}

static bool read_settings(void) {
  char path[PATH_MAX];
  FILE *file = fopen(path_in_folder(path, sizeof path, "", "settings"), "rbe");
  bool whole = file && fread(&device.settings, sizeof device.settings, 1, file) == 1 && fgetc(file) == EOF;
  if (file) fclose(file);
  return whole;
}

static void load_engine(void) {
  char path[PATH_MAX];
  void *engine = dlopen(path_in_folder(path, sizeof path, "", "engine.so"), RTLD_NOW | RTLD_LOCAL);
  if (!engine) end_with_error("cannot load the virtual GPU into the program: %s", dlerror());
#define FIND(name) device.name = dlsym(engine, "anygfx_" #name);
  ENGINE_FUNCTIONS(FIND)
}

// A child inherits none of its parent's GPU state, and may open the device for itself.
static void forget_in_child(void) {
  if (is_open) close(device.file);
  is_open = false;
  device.gpu = NULL;
  opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  forget_memory();
  forget_events();
  forget_queues();
  forget_trace();
}

static bool start_device(void) {
  if (!read_settings()) return errno = ENODEV, false;  // the program has outlived `anygfx run`
  if (!device.create) {
    load_engine();
    pthread_atfork(NULL, NULL, forget_in_child);
  }
  device.file = memfd_create("anygfx", MFD_CLOEXEC);
  device.gpu = device.create(&device.settings.engine);
  if (device.file < 0 || ftruncate(device.file, FIRST_MEMORY_OFFSET) || fstat(device.file, &identity) ||
      !device.gpu)
    end_with_error("cannot make the virtual GPU's memory: %s", strerror(errno));
  device.listen(device.gpu, &(AnygfxListener){.interrupt = is_traced ? trace_interrupt : take_interrupt,
                                              .finding = report_finding,
                                              .access = is_traced ? trace_access : NULL});
  if (is_traced) drop_overrides();
  return true;
}

int open_device(int flags) {
  LOCK_FOR_SCOPE(&opening);
  if (!is_open) is_open = start_device();
  return is_open ? fcntl(device.file, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 3) : -1;
}

bool is_device(int descriptor) {
  struct stat file;
  return is_open && !fstat(descriptor, &file) && file.st_ino == identity.st_ino &&
         file.st_dev == identity.st_dev;
}

void *locate(u64 address, u64 bytes) { return device.locate(device.gpu, address, bytes); }

// ---- Time

static const u64 SECOND = 1000 * 1000 * 1000;

u64 nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

bool wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, u64 deadline) {
  struct timespec time = {deadline / SECOND, deadline % SECOND};
  return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &time) != ETIMEDOUT;
}

// ---- Tables

u32 table_add(Table *table, void *item) {
  u32 number = MAX(table->first_free, 1);
  while (number < table->capacity && table->items[number]) number++;
  if (number >= table->capacity) {
    u32 capacity = 2 * table->capacity + 64;
    void **larger = realloc(table->items, capacity * sizeof *larger);
    if (!larger) return 0;
    memset(larger + table->capacity, 0, (capacity - table->capacity) * sizeof *larger);
    table->items = larger, table->capacity = capacity;
  }
  table->items[number] = item;
  table->first_free = number + 1;
  return number;
}

void *table_get(const Table *table, u64 number) {
  return number < table->capacity ? table->items[number] : NULL;
}

void *table_take(Table *table, u64 number) {
  void *item = table_get(table, number);
  if (item) table->items[number] = NULL, table->first_free = MIN(table->first_free, number);
  return item;
}

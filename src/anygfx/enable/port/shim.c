// The host half of a port. It is linked into a file whose device code came from a donor, and stands between
// that file and ROCm. Asked for the GPU's name, it gives the donor's, so that the host code makes the choices
// that the device code was built for. Where that name goes on to a compiler or a loader, it is changed back.
//
// It has no headers and no relocations. `real_NAME` is a slot for a function's address, `hook_NAME` is what
// the file calls in NAME's place, and `resolve_NAME` tells the loader so.

typedef __SIZE_TYPE__ size_t;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;

// The same as Alias in binary/shim.py. A donor's name is as long as its GPU's.
typedef struct {
  char gpu[16], donor[16];
  u32 number;
  u8 major, minor, gpu_machine, donor_machine;
} Alias;

extern __attribute__((visibility("hidden"))) const struct {
  u32 version, count;
  Alias rows[];
} aliases;

#define FOR_EACH(alias) for (const Alias *alias = aliases.rows; alias < aliases.rows + aliases.count; alias++)

// The parts of hipDeviceProp_t that name the chip, as offsets. The structure changed in HIP 6.
typedef struct {
  u32 name, major, minor, number;
} Layout;
static const Layout OLD = {396, 328, 332, 392}, R0600 = {1160, 360, 364, 0};
typedef u64 Properties[256];

enum { HIP_ATTRIBUTE_MAJOR = 23, HIP_ATTRIBUTE_MINOR = 61 };
enum { HSA_AGENT_NAME = 0, HSA_ISA_NAME_LENGTH = 0, HSA_ISA_NAME = 1 };

// Windows takes each slot for a list, which a zero must end.
#define SLOT __attribute__((aligned(16)))
SLOT void *(*real_malloc)(size_t);
SLOT void (*real_free)(void *);
SLOT int (*real_access)(const char *, int);
SLOT int (*real_hipGetDevice)(int *);

#define HOOKS(X)                                                                                         \
  X(int, hipGetDevicePropertiesR0600, (void *properties, int device))                                    \
  X(int, hipGetDevicePropertiesR0000, (void *properties, int device))                                    \
  X(int, hipGetDeviceProperties, (void *properties, int device))                                         \
  X(int, hipDeviceGetAttribute, (int *value, int attribute, int device))                                 \
  X(int, hipDeviceComputeCapability, (int *major, int *minor, int device))                               \
  X(int, hsa_agent_get_info, (u64 agent, int attribute, void *value))                                    \
  X(int, hsa_isa_get_info_alt, (u64 isa, int attribute, void *value))                                    \
  X(int, hiprtcCompileProgram, (void *program, int count, const char **options))                         \
  X(int, amd_comgr_action_info_set_isa_name, (u64 action, const char *name))                             \
  X(int, amd_comgr_action_info_set_option_list, (u64 action, const char **options, size_t count))        \
  X(int, hipModuleLoad, (void *module, const char *path))                                                \
  X(int, hipModuleLoadData, (void *module, const void *image))                                           \
  X(int, hipModuleLoadDataEx, (void *module, const void *image, u32 count, void *options, void *values)) \
  X(int, hipGetProcAddress, (const char *name, void **function, int version, u64 flags, void *status))   \
  X(void *, dlsym, (void *library, const char *name))

// A weak import that is absent stays null.
#define DECLARE(result, name, parameters) \
  SLOT result(*real_##name) parameters;   \
  static result hook_##name parameters;   \
  void *resolve_##name(void) { return real_##name ? hook_##name : 0; }
HOOKS(DECLARE)

// ---- Names in text

static size_t length_of(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

static void copy(void *to, const void *from, size_t bytes) {
  for (size_t at = 0; at < bytes; at++) ((u8 *)to)[at] = ((const u8 *)from)[at];
}

static bool starts_with(const char *text, const char *start) {
  while (*start && *text == *start) text++, start++;
  return !*start;
}

static bool equals(const char *one, const char *other) {
  return starts_with(one, other) && starts_with(other, one);
}

static bool is_chip_at(const char *text, const char *chip) {
  if (!starts_with(text, chip)) return false;
  char next = text[length_of(chip)];
  return !(next >= '0' && next <= '9') && !(next >= 'a' && next <= 'z');
}

// ---- The GPU's name, on its way in

static const Alias *_Atomic latest_alias;

// `text` need not end with a zero.
static const Alias *give_donors_name(char *text, size_t bytes) {
  FOR_EACH(alias) {
    size_t length = length_of(alias->gpu);
    for (size_t at = 0; at + length <= bytes && text[at]; at++) {
      if (!starts_with(text + at, alias->gpu)) continue;
      copy(text + at, alias->donor, length);
      return latest_alias = alias;
    }
  }
  return 0;
}

static int give_donors_properties(int status, char *properties, Layout layout) {
  const Alias *alias = status ? 0 : give_donors_name(properties + layout.name, 256);
  if (!alias) return status;
  *(int *)(properties + layout.major) = alias->major;
  *(int *)(properties + layout.minor) = alias->minor;
  if (layout.number) *(int *)(properties + layout.number) = alias->number;
  return status;
}

static int hook_hipGetDevicePropertiesR0600(void *properties, int device) {
  return give_donors_properties(real_hipGetDevicePropertiesR0600(properties, device), properties, R0600);
}

static int hook_hipGetDevicePropertiesR0000(void *properties, int device) {
  return give_donors_properties(real_hipGetDevicePropertiesR0000(properties, device), properties, OLD);
}

static int hook_hipGetDeviceProperties(void *properties, int device) {
  return give_donors_properties(real_hipGetDeviceProperties(properties, device), properties, OLD);
}

static int hook_hsa_agent_get_info(u64 agent, int attribute, void *value) {
  int status = real_hsa_agent_get_info(agent, attribute, value);
  if (!status && attribute == HSA_AGENT_NAME) give_donors_name(value, 64);
  return status;
}

static int hook_hsa_isa_get_info_alt(u64 isa, int attribute, void *value) {
  int status = real_hsa_isa_get_info_alt(isa, attribute, value);
  u32 length;
  if (!status && attribute == HSA_ISA_NAME && !real_hsa_isa_get_info_alt(isa, HSA_ISA_NAME_LENGTH, &length))
    give_donors_name(value, length);
  return status;
}

// Null for a GPU that goes by its own name, such as a real donor in the same machine.
static const Alias *alias_of(int device) {
  Properties properties;
  __auto_type old = real_hipGetDeviceProperties ?: real_hipGetDevicePropertiesR0000;
  __auto_type ask = real_hipGetDevicePropertiesR0600 ?: old;
  if (!ask) return latest_alias;
  if (ask(properties, device)) return 0;
  const char *name = (char *)properties + (ask == old ? OLD.name : R0600.name);
  FOR_EACH(alias) if (is_chip_at(name, alias->gpu)) return alias;
  return 0;
}

static const Alias *current_alias(void) {
  int device = 0;
  return real_hipGetDevice && real_hipGetDevice(&device) ? 0 : alias_of(device);
}

static int hook_hipDeviceGetAttribute(int *value, int attribute, int device) {
  int status = real_hipDeviceGetAttribute(value, attribute, device);
  if (status || (attribute != HIP_ATTRIBUTE_MAJOR && attribute != HIP_ATTRIBUTE_MINOR)) return status;
  const Alias *alias = alias_of(device);
  if (alias) *value = attribute == HIP_ATTRIBUTE_MAJOR ? alias->major : alias->minor;
  return status;
}

static int hook_hipDeviceComputeCapability(int *major, int *minor, int device) {
  int status = real_hipDeviceComputeCapability(major, minor, device);
  const Alias *alias = status ? 0 : alias_of(device);
  if (alias) *major = alias->major, *minor = alias->minor;
  return status;
}

// ---- The donor's name, on its way out

// HIP is asked for the current GPU only where the answer matters, since asking starts the runtime.
static bool names_a_donor(const char *text) {
  for (; text && *text; text++) FOR_EACH(alias) if (is_chip_at(text, alias->donor)) return true;
  return false;
}

// A copy of `text` for the caller to free, or null if there is nothing to change.
static char *with_real_name(const char *text) {
  const Alias *alias = names_a_donor(text) ? current_alias() : 0;
  char *changed = alias ? real_malloc(length_of(text) + 1) : 0;
  if (!changed) return 0;
  copy(changed, text, length_of(text) + 1);
  for (char *at = changed; *at; at++)
    if (is_chip_at(at, alias->donor)) copy(at, alias->gpu, length_of(alias->gpu));
  return changed;
}

// A macro or a path with the donor's name in it is one of the host's choices, and stays.
static bool sets_target(const char *option) {
  if (!option || starts_with(option, "-D") || starts_with(option, "-I")) return false;
  for (const char *at = option; *at; at++)
    if (starts_with(at, "gfx") && (at == option || at[-1] == '=')) return true;
  return false;
}

static const char **options_for_gpu(const char **options, size_t count) {
  const char **changed = options && count ? real_malloc(count * sizeof *changed) : 0;
  for (size_t at = 0; changed && at < count; at++)
    changed[at] = (sets_target(options[at]) ? with_real_name(options[at]) : 0) ?: options[at];
  return changed ?: options;
}

static void free_options(const char **changed, const char **options, size_t count) {
  if (changed == options) return;
  for (size_t at = 0; at < count; at++)
    if (changed[at] != options[at]) real_free((void *)changed[at]);
  real_free(changed);
}

static int hook_hiprtcCompileProgram(void *program, int count, const char **options) {
  const char **changed = options_for_gpu(options, count > 0 ? count : 0);
  int status = real_hiprtcCompileProgram(program, count, changed);
  return free_options(changed, options, count), status;
}

static int hook_amd_comgr_action_info_set_option_list(u64 action, const char **options, size_t count) {
  const char **changed = options_for_gpu(options, count);
  int status = real_amd_comgr_action_info_set_option_list(action, changed, count);
  return free_options(changed, options, count), status;
}

static int hook_amd_comgr_action_info_set_isa_name(u64 action, const char *name) {
  char *changed = with_real_name(name);
  int status = real_amd_comgr_action_info_set_isa_name(action, changed ?: name);
  return real_free(changed), status;
}

// A port puts the GPU's files beside the donor's.
static int hook_hipModuleLoad(void *module, const char *path) {
  char *changed = with_real_name(path);
  int status = real_hipModuleLoad(module, changed && !real_access(changed, 0) ? changed : path);
  return real_free(changed), status;
}

typedef struct __attribute__((packed)) {
  char identity[16];
  u16 kind, machine;
  u8 unused[20];
  u64 sections_offset;
  u8 processor, flags[9];
  u16 section_bytes, section_count;
} ElfHeader;

// The file may have chosen stored code by the donor's name. Where all of the donor's code suits the GPU, this
// gives a copy under the GPU's label, for the caller to free. Other such code is refused by HIP.
static void *relabelled(const void *image) {
  enum { AMDGPU = 224, SECTION_OFFSET = 24, SECTION_SIZE = 32, NO_BITS = 8 };
  const ElfHeader *header = image;
  if (!image || !starts_with(image, "\177ELF") || header->machine != AMDGPU) return 0;
  bool is_a_donors = false;
  FOR_EACH(alias) is_a_donors |= alias->donor_machine == header->processor;
  const Alias *alias = is_a_donors ? current_alias() : 0;
  if (!alias || alias->donor_machine != header->processor) return 0;
  u64 bytes = header->sections_offset + header->section_bytes * header->section_count;
  for (u32 index = 0; index < header->section_count; index++) {
    const u8 *section = (const u8 *)image + header->sections_offset + index * header->section_bytes;
    u64 offset, size;
    copy(&offset, section + SECTION_OFFSET, 8), copy(&size, section + SECTION_SIZE, 8);
    if (section[4] != NO_BITS && offset + size > bytes) bytes = offset + size;
  }
  ElfHeader *changed = header->section_count ? real_malloc(bytes) : 0;
  if (changed) copy(changed, image, bytes), changed->processor = alias->gpu_machine;
  return changed;
}

static int hook_hipModuleLoadData(void *module, const void *image) {
  void *changed = relabelled(image);
  int status = real_hipModuleLoadData(module, changed ?: image);
  return real_free(changed), status;
}

static int hook_hipModuleLoadDataEx(void *module, const void *image, u32 count, void *options, void *values) {
  void *changed = relabelled(image);
  int status = real_hipModuleLoadDataEx(module, changed ?: image, count, options, values);
  return real_free(changed), status;
}

// ---- Functions that the file looks up while it runs

static void *stand_in_for(const char *wanted, void *function) {
  if (!function || equals(wanted, "dlsym")) return function;
#define MATCH(result, name, parameters) \
  if (equals(wanted, #name)) return real_##name = function, hook_##name;
  HOOKS(MATCH)
  return function;
}

// The call is not in tail position, so RTLD_NEXT still counts from this file.
static void *hook_dlsym(void *library, const char *name) {
  return stand_in_for(name, real_dlsym(library, name));
}

static int hook_hipGetProcAddress(const char *name, void **function, int version, u64 flags, void *status) {
  int error = real_hipGetProcAddress(name, function, version, flags, status);
  if (error) return error;
  bool is_r0600 = version >= 600 && equals(name, "hipGetDeviceProperties");
  *function = stand_in_for(is_r0600 ? "hipGetDevicePropertiesR0600" : name, *function);
  return error;
}

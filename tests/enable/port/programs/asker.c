// Host code that asks for the chip's name in each way, and hands it on. It runs against fake_hip.c.
typedef unsigned long long u64;

#ifndef IMPORTED
#define IMPORTED
#endif
IMPORTED int hipGetDevicePropertiesR0600(void *, int);
IMPORTED int hipGetDeviceProperties(void *, int);
IMPORTED int hipDeviceGetAttribute(int *, int, int);
IMPORTED int hsa_agent_get_info(u64, int, void *);
IMPORTED int hsa_isa_get_info_alt(u64, int, void *);
IMPORTED int hiprtcCompileProgram(void *, int, const char **);
IMPORTED int amd_comgr_action_info_set_isa_name(u64, const char *);
IMPORTED int amd_comgr_action_info_set_option_list(u64, const char **, u64);
IMPORTED int hipModuleLoad(void *, const char *);
IMPORTED int hipModuleLoadData(void *, const void *);

static int properties[400];
static char *const bytes = (char *)properties;

const char *name(int device) { return hipGetDevicePropertiesR0600(bytes, device) ? "error" : bytes + 1160; }
const char *old_name(int device) { return hipGetDeviceProperties(bytes, device), bytes + 396; }
const char *agent_name(int device) { return hsa_agent_get_info(device, 0, bytes), bytes; }
const char *isa_name(int device) { return hsa_isa_get_info_alt(device, 1, bytes), bytes; }
int minor(int device) { return name(device), properties[364 / 4]; }
int old_number(int device) { return old_name(device), properties[392 / 4]; }
int attribute(int which, int device) { return hipDeviceGetAttribute(properties, which, device), *properties; }

int (*volatile through_a_table)(void *, int) = hipGetDevicePropertiesR0600;
const char *name_through_a_table(int device) { return through_a_table(bytes, device), bytes + 1160; }

int compile(const char *first, const char *second) {
  return hiprtcCompileProgram(0, 2, (const char *[]){first, second});
}
int set_isa(const char *isa) { return amd_comgr_action_info_set_isa_name(0, isa); }
int set_options(const char *first, const char *second) {
  return amd_comgr_action_info_set_option_list(0, (const char *[]){first, second}, 2);
}
int load(const char *path) { return hipModuleLoad(0, path); }
int load_data(const void *image) { return hipModuleLoadData(0, image); }

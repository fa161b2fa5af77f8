// What host code sees of ROCm, on a machine with four GPUs. It keeps what it was last given in `heard`.
typedef unsigned long long u64;

static const struct {
  char name[16];
  int major, minor, number;
} gpus[] = {{"gfx1031", 10, 3, 1031},
            {"gfx1030", 10, 3, 1030},
            {"gfx1150", 11, 5, 1150},
            {"gfx90c:xnack-", 9, 0, 912}};
const char also_known[] = "gfx1032";
static int current;
static char text[4096];

static char *put(char *to, const char *from) {
  while ((*to = *from++)) to++;
  return to;
}

const char *heard(void) { return text; }
int hipSetDevice(int device) { return current = device, 0; }
int hipGetDevice(int *device) { return *device = current, 0; }

int hipGetDevicePropertiesR0600(char *to, int device) {
  if (device > 3) return 101;
  put(to + 1160, gpus[device].name);
  return *(int *)(to + 360) = gpus[device].major, *(int *)(to + 364) = gpus[device].minor, 0;
}

int hipGetDeviceProperties(char *to, int device) {
  put(to + 396, gpus[device].name);
  return *(int *)(to + 392) = gpus[device].number, 0;
}

int hipDeviceGetAttribute(int *value, int attribute, int device) {
  return *value = attribute == 23 ? gpus[device].major : attribute == 61 ? gpus[device].minor : 777, 0;
}

int hsa_agent_get_info(u64 agent, int attribute, char *value) { return put(value, gpus[agent].name), 0; }

int hsa_isa_get_info_alt(u64 isa, int attribute, char *value) {
  char *end = put(put(attribute ? value : text, "amdgcn-amd-amdhsa--"), gpus[isa].name);
  if (!attribute) *(int *)value = end - text;
  return 0;
}

int hiprtcCompileProgram(void *program, int count, const char **options) {
  return put(put(put(text, options[0]), " "), options[1]), count;
}

int amd_comgr_action_info_set_option_list(u64 action, const char **options, u64 count) {
  return put(put(put(text, options[0]), " "), options[1]), count;
}

int amd_comgr_action_info_set_isa_name(u64 action, const char *name) { return put(text, name), 0; }
int hipModuleLoad(void *module, const char *path) { return put(text, path), 0; }

// The processor in the code object's header, and the kind of its last section, to show that it is whole.
int hipModuleLoadData(void *module, const unsigned char *image) {
  return image[48] << 8 | image[*(u64 *)(image + 40) + 64 * (image[60] - 1) + 4];
}

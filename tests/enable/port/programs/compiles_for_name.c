// Compiles a kernel for the name that HIP reports, as programs do, and runs it. The kernel tells its chip.
int printf(const char *, ...), snprintf(char *, unsigned long, const char *, ...);
int hipGetDevicePropertiesR0600(void *, int), hipMalloc(void *, unsigned long);
int hipMemcpyDtoH(void *, void *, unsigned long), hipModuleLoadData(void *, const void *);
int hipModuleGetFunction(void *, void *, const char *), hiprtcGetCode(void *, char *);
int hipModuleLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);
int hiprtcCreateProgram(void *, const char *, const char *, int, void *, void *);
int hiprtcCompileProgram(void *, int, const char **);

static const char SOURCE[] =
    "extern \"C\" __global__ void k(char *to) { __builtin_memcpy(to, __amdgcn_processor__, 8); }";
static char properties[2048], option[300], code[1 << 20], chip[8];

int run(void) {
  void *program, *module, *kernel, *memory;
  int failed = hipGetDevicePropertiesR0600(properties, 0) || hipMalloc(&memory, sizeof chip);
  snprintf(option, sizeof option, "--offload-arch=%s", properties + 1160);
  failed = failed || hiprtcCreateProgram(&program, SOURCE, "k", 0, 0, 0) ||
           hiprtcCompileProgram(program, 1, (const char *[]){option}) || hiprtcGetCode(program, code) ||
           hipModuleLoadData(&module, code) || hipModuleGetFunction(&kernel, module, "k") ||
           hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, (void *[]){&memory}, 0) ||
           hipMemcpyDtoH(chip, memory, sizeof chip);
  printf("%s %s", properties + 1160, chip);
  return failed;
}

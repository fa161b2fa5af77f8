// Keeps a traced program on the virtual GPU as it is, whatever the program does to its environment.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"

// The runtime reads its variables just after it has opened the device.
void drop_overrides(void) {
  static const char OVERRIDE[] = "HSA_OVERRIDE_GFX_VERSION";
  for (char **entry = environ; entry && *entry;) {
    char *name = strncmp(*entry, OVERRIDE, strlen(OVERRIDE)) ? NULL : strndup(*entry, strcspn(*entry, "="));
    if (name) report_notice("the program set %s, which was ignored", name);
    entry = name && getenv(name) && !unsetenv(name) ? environ : entry + 1;
    free(name);
  }
}

// process.py calls this just before it starts the program. A descendant that has lost LD_PRELOAD would find
// the real driver, so Linux is told to refuse KFD's and DRM's ioctls. The console's and others' that have the
// same letters have no size.
EXPORTED void anygfx_shut_out_real_gpus(void) {
  enum { TYPE = _IOC_TYPEMASK << _IOC_TYPESHIFT, SIZE = _IOC_SIZEMASK << _IOC_SIZESHIFT };
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 6),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, SIZE, 0, 4),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, TYPE),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AMDKFD_IOCTL_BASE << _IOC_TYPESHIFT, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, DRM_IOCTL_BASE << _IOC_TYPESHIFT, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules});
}

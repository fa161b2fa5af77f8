// Prints rocPRIM's sum of 20,000 ones, and ends with status 0 whatever the sum is.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <rocprim/device/device_reduce.hpp>

// All that rocPRIM needs of ROCm's device library, for launches in one dimension.
extern "C" __device__ size_t __ockl_get_local_id(unsigned axis) { return axis ? 0 : __builtin_amdgcn_workitem_id_x(); }
extern "C" __device__ size_t __ockl_get_group_id(unsigned axis) { return axis ? 0 : __builtin_amdgcn_workgroup_id_x(); }

enum { COUNT = 20000 };
static int ones[COUNT];

int main() {
  int *input, *output, sum = -1;
  void *temporary = nullptr;
  size_t bytes = 0;
  for (int &one : ones) one = 1;
  bool failed = hipMalloc(&input, sizeof ones) || hipMalloc(&output, sizeof sum) ||
                hipMemcpy(input, ones, sizeof ones, hipMemcpyHostToDevice) ||
                rocprim::reduce(temporary, bytes, input, output, COUNT) || hipMalloc(&temporary, bytes) ||
                rocprim::reduce(temporary, bytes, input, output, COUNT) ||
                hipMemcpy(&sum, output, sizeof sum, hipMemcpyDeviceToHost);
  printf("%d\n", sum);
  return failed;
}

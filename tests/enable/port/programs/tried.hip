#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * 64 + threadIdx.x)

KERNEL count_from(int* values, int first) { values[INDEX] = first + INDEX; }

KERNEL twice(int* values) { values[INDEX] *= 2; }

KERNEL keep_pointers(void** kept, int* on_gpu, void* on_host) {
  kept[INDEX] = INDEX % 2 ? on_gpu + INDEX + 1 : on_host;
}

struct Padded {
  char tag;
  int value;
};

KERNEL set_fields(Padded* records) { records[INDEX].value = records[INDEX].tag = INDEX; }

KERNEL add_floats(float* sum, float scale) {
  __hip_atomic_fetch_add(sum, scale / (INDEX + 1), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

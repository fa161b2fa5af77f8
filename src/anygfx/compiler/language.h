// HIP's keywords and built-in variables. Every translation unit starts with this.
// NVRTC and hipRTC have them built in; for clang and comgr they are spelled out here, so that no header is needed.

#if ANYGFX_AMD

#ifdef __HIPCC_RTC__
// hipRTC's own call the device library, which HIP 5.7 builds for waves of 32 even in a kernel with waves of 64.
#define threadIdx __anygfx_thread_index
#define blockIdx __anygfx_block_index
#define blockDim __anygfx_block_size
#define gridDim __anygfx_grid_size
#define warpSize __anygfx_wave_size
#undef __launch_bounds__
#else
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#endif

// The second argument counts workgroups, as in CUDA. HIP would take it for waves, and spill to meet it.
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))

#define ANYGFX_BUILTIN_DIM3(name, along_x, along_y, along_z)                 \
  struct __anygfx_##name {                                                   \
    __declspec(property(get = get_x)) unsigned x;                            \
    __declspec(property(get = get_y)) unsigned y;                            \
    __declspec(property(get = get_z)) unsigned z;                            \
    static __device__ __forceinline__ unsigned get_x() { return along_x; }   \
    static __device__ __forceinline__ unsigned get_y() { return along_y; }   \
    static __device__ __forceinline__ unsigned get_z() { return along_z; }   \
  };                                                                         \
  static constexpr __anygfx_##name name {}

ANYGFX_BUILTIN_DIM3(threadIdx, __builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
                    __builtin_amdgcn_workitem_id_z());
ANYGFX_BUILTIN_DIM3(blockIdx, __builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
                    __builtin_amdgcn_workgroup_id_z());
ANYGFX_BUILTIN_DIM3(blockDim, __builtin_amdgcn_workgroup_size_x(), __builtin_amdgcn_workgroup_size_y(),
                    __builtin_amdgcn_workgroup_size_z());
// The dispatch packet counts the grid in work-items.
ANYGFX_BUILTIN_DIM3(gridDim, __builtin_amdgcn_grid_size_x() / blockDim.x,
                    __builtin_amdgcn_grid_size_y() / blockDim.y, __builtin_amdgcn_grid_size_z() / blockDim.z);
#undef ANYGFX_BUILTIN_DIM3

static constexpr int warpSize = ANYGFX_WAVE_SIZE;

#ifndef __HIPCC_RTC__
__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

__device__ __forceinline__ void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }

template <class T, class Value> __device__ __forceinline__ T atomicAdd(T* address, Value value) {
  return __hip_atomic_fetch_add(address, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
#endif

#endif

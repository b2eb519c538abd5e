// The ways in which the benchmark launches a kernel: plainly, in a green context, and by the FGPU
// scheme.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#include "kernels.cuh"

#define CHECK(...)                                                               \
  if (const int failure = (__VA_ARGS__)) {                                       \
    std::fprintf(stderr, "%s:%d: CUDA error %d\n", __FILE__, __LINE__, failure); \
    std::exit(2);                                                                \
  }

template <class Kernel>
__global__ void ordinary(Kernel kernel) {
  kernel(Place{blockIdx, gridDim});
}

// A stream of a green context with `sms` SMs: whole groups of 8 where that is possible, as smcc's
// fence has, and otherwise pairs.
inline cudaStream_t green_stream(unsigned sms) {
  const bool in_groups = sms % 8 == 0;
  const unsigned flags = in_groups ? 0 : CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING;
  const unsigned each = in_groups ? 8 : 2;
  CUdevResource all, parts[128];
  unsigned count = 128;
  CHECK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  CHECK(cuDevSmResourceSplitByCount(parts, &count, &all, nullptr, flags, each));
  CHECK(sms % each != 0 || sms / each > count ? CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION : 0);
  CUdevResourceDesc description;
  CUgreenCtx green;
  CUstream stream;
  CHECK(cuDevResourceGenerateDesc(&description, parts, sms / each));
  CHECK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  return stream;
}

__device__ bool permitted[256];
// Launches take turns with these, and each clears the next one's.
__device__ unsigned tickets[2];

__device__ inline unsigned this_sm() {
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  return sm;
}

// Run in the green context, it gives the FGPU scheme the same SMs.
__global__ void permit_sms() {
  permitted[this_sm()] = true;
  __nanosleep(20000);
}

// Workers fill the GPU. Those on other SMs exit, and the rest take one ticket a block.
template <class Kernel>
__global__ void fgpu(Kernel kernel, dim3 grid, unsigned turn) {
  __shared__ unsigned ticket;
  const bool leads = threadIdx.x == 0 && threadIdx.y == 0;
  if (leads && blockIdx.x == 0) tickets[turn ^ 1] = 0;
  if (!permitted[this_sm()]) return;
  while (true) {
    __syncthreads();
    if (leads) ticket = atomicAdd(&tickets[turn], 1);
    __syncthreads();
    const unsigned block = ticket;
    if (block >= grid.x * grid.y) return;
    kernel(Place{{block % grid.x, block / grid.x, 0}, grid});
  }
}

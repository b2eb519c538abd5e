// For each line of input, makes requests that need every SM to be empty. It replies with how long
// each took from before its launch to the start of its last block.
#include "clocks.cuh"

constexpr unsigned kRequests = 50, kThreads = 1024;
// A block that ended any sooner could make room for the last one.
constexpr Nanoseconds kBlockTime = 500'000;
// The microseconds in which a batch job comes back, and what more is waited for each request.
constexpr double kRest = 1500, kStagger = 7.3;

__global__ void fill_gpu(Nanoseconds* last_start) {
  if (threadIdx.x == 0) {
    atomicMax(last_start, device_nanoseconds());
    spin(kBlockTime);
  }
  __syncthreads();
}

int main() {
  const unsigned blocks = attribute(cudaDevAttrMultiProcessorCount) *
                          (attribute(cudaDevAttrMaxThreadsPerMultiProcessor) / kThreads);
  cudaStream_t stream;
  Nanoseconds *clock, *on_device, starts[kRequests];
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaHostAlloc(&clock, sizeof *clock, cudaHostAllocMapped));
  CHECK(cudaMalloc(&on_device, sizeof starts));
  fill_gpu<<<blocks, kThreads, 0, stream>>>(on_device);
  finish(stream);
  greet();

  while (!next_command().empty()) {
    CHECK(cudaMemsetAsync(on_device, 0, sizeof starts, stream));
    const Moment before = compare_clocks(clock, stream);
    std::vector<double> waits;
    for (unsigned i = 0; i < kRequests; ++i) {
      wait_until(now() + kRest + kStagger * i);
      waits.push_back(-now());
      fill_gpu<<<blocks, kThreads, 0, stream>>>(on_device + i);
      finish(stream);
    }
    const Moment after = compare_clocks(clock, stream);
    CHECK(cudaMemcpy(starts, on_device, sizeof starts, cudaMemcpyDefault));
    for (unsigned i = 0; i < kRequests; ++i) waits[i] += on_host(starts[i], before, after);
    Reply().numbers("waits", waits);
  }
}

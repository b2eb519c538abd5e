// Runs one kernel, and checks it. The argument says how:
//
//   plain   in an ordinary stream
//   green   in a green context of its own making
//   serve   a thousand times for each byte of input, printing the microseconds
//   calls   in a green context and in a partition, printing the microseconds of each step
#include <smcc.h>

#include <chrono>
#include <string>

#include "../common/green.cuh"

constexpr unsigned kSms = 32, kBlocks = 1000;

__global__ void count(unsigned* blocks) { atomicAdd(blocks, 1); }

void run(cudaStream_t stream, unsigned launches = 1) {
  static unsigned* blocks;
  if (!blocks) CHECK(cudaMalloc(&blocks, sizeof *blocks));
  unsigned counted = 0;
  CHECK(cudaMemsetAsync(blocks, 0, sizeof *blocks, stream));
  for (unsigned i = 0; i < launches; ++i) count<<<kBlocks, 1, 0, stream>>>(blocks);
  CHECK(cudaMemcpyAsync(&counted, blocks, sizeof counted, cudaMemcpyDefault, stream));
  finish(stream);
  CHECK(counted != launches * kBlocks);
}

template <class Work>
void time(const char* name, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  std::printf("%s: %.0f\n", name, taken.count());
}

#ifdef HAS_LIBRARY
void time_calls(cudaStream_t stream) {
  smcc_partition* partition;
  time("a green context and its first launch", [] { run(green_stream(kSms, kGroups)); });
  time("smcc_partition_create and its first launch", [&] {
    CHECK(smcc_partition_create(&partition, nullptr, 0, kSms, SMCC_FIXED));
    CHECK(smcc_stream_bind(stream, partition));
    run(stream);
  });
  time("smcc_partition_resize and its first launch", [&] {
    CHECK(smcc_partition_resize(partition, 2 * kSms));
    run(stream);
  });
  time("smcc_partition_set_class", [&] { CHECK(smcc_partition_set_class(partition, SMCC_BATCH)); });
  time("smcc_partition_destroy", [&] { CHECK(smcc_partition_destroy(partition)); });
}
#endif

int main(int, char** words) {
  const std::string way = words[1];
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  run(way == "green" ? green_stream(kSms, kGroups) : stream);
  while (way == "serve" && std::getchar() != EOF) {
    time("launches", [&] { run(stream, 1000); });
    std::fflush(stdout);
  }
#ifdef HAS_LIBRARY
  if (way == "calls")
    for (int round = 0; round < 5; ++round) time_calls(stream);
#endif
}

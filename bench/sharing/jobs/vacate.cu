// For each line of input, runs one long kernel of 10 µs blocks and replies twice: once it runs, and
// afterwards with when an order reached this process and when blocks ended, on the host's clock.
#include <fcntl.h>
#include <sys/mman.h>

#include "../../common/kernels.cuh"
#include "clocks.cuh"

constexpr Nanoseconds kBlockTime = 10'000;
// The kernel takes 0.1 s on the whole GPU.
constexpr unsigned kBlocksPerSm = 8 * 10'000;
constexpr unsigned kGrids = 1024, kSpans = 4096, kSpanBits = 20;
constexpr double kHeadStart = 5e3, kPatience = 1e6;

// The ends of blocks. Worker grids are told apart by %gridid, since under MPS %smid is not physical.
struct Ends {
  // Complemented, so that all zeros is an empty record.
  Nanoseconds first_of_grid[kGrids];
  Nanoseconds last_of_grid[kGrids];
  // In each span of about a millisecond, which is enough to show a pause.
  Nanoseconds last_of_span[kSpans];
  unsigned long long checksum;
};

__global__ void occupy(Ends* ends) {
  if (threadIdx.x == 0) spin(kBlockTime);
  __syncthreads();
  if (threadIdx.x != 0) return;
  unsigned long long grid;
  // A kernel that reads %gridid gets no twin, unless the read is marked as a probe's.
  asm volatile("{ $smcc_probe_begin: mov.u64 %0, %%gridid; $smcc_probe_end: }" : "=l"(grid));
  const Nanoseconds end = device_nanoseconds();
  atomicMax(&ends->first_of_grid[grid % kGrids], ~end);
  atomicMax(&ends->last_of_grid[grid % kGrids], end);
  atomicMax(&ends->last_of_span[(end >> kSpanBits) % kSpans], end);
  atomicAdd(&ends->checksum, scramble(blockIdx.x + 1));
}

// The word that changes when smcc publishes an order.
const volatile unsigned* map_signal() {
  const char* folder = std::getenv("SMCC_DIR");
  const std::string path = std::string(folder ? folder : "") + "/signals-2";
  void* word =
      mmap(nullptr, sizeof(unsigned), PROT_READ, MAP_SHARED, open(path.c_str(), O_RDONLY), 0);
  if (word != MAP_FAILED) return static_cast<unsigned*>(word);
  std::fprintf(stderr, "cannot map %s\n", path.c_str());
  std::exit(2);
}

// Says that the kernel runs. Returns when the next order came, or 0 if none did.
double await_order(const volatile unsigned* signal) {
  wait_until(now() + kHeadStart);
  const unsigned before = *signal;
  Reply{};
  // The time is that of the last look that saw no order, so a stall here cannot shorten the figure.
  for (double quiet = now(), deadline = quiet + kPatience; quiet < deadline;) {
    const double time = now();
    if (*signal != before) return quiet;
    quiet = time;
  }
  return 0;
}

void report(const Ends& ends, double order, Moment before, Moment after, bool is_right) {
  std::vector<double> firsts, lasts, spans;
  for (unsigned grid = 0; grid < kGrids; ++grid) {
    if (ends.last_of_grid[grid] == 0) continue;
    firsts.push_back(on_host(~ends.first_of_grid[grid], before, after));
    lasts.push_back(on_host(ends.last_of_grid[grid], before, after));
  }
  for (Nanoseconds end : ends.last_of_span) {
    if (end != 0) spans.push_back(on_host(end, before, after));
  }
  Reply()
      .number("order", order)
      .numbers("first_of_grid", firsts)
      .numbers("last_of_grid", lasts)
      .numbers("last_of_span", spans)
      .flag("is_right", is_right);
}

int main() {
  const unsigned blocks = attribute(cudaDevAttrMultiProcessorCount) * kBlocksPerSm;
  unsigned long long checksum = 0;
  for (unsigned block = 0; block < blocks; ++block) checksum += scramble(block + 1);

  cudaStream_t stream;
  Nanoseconds* clock;
  Ends* on_device;
  static Ends ends;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaHostAlloc(&clock, sizeof *clock, cudaHostAllocMapped));
  CHECK(cudaMalloc(&on_device, sizeof ends));
  // Loads the kernel, which would otherwise use up the first launch's head start.
  occupy<<<blocks / 100, 256, 0, stream>>>(on_device);
  finish(stream);
  const volatile unsigned* signal = map_signal();
  greet();

  while (!next_command().empty()) {
    CHECK(cudaMemsetAsync(on_device, 0, sizeof ends, stream));
    const Moment before = compare_clocks(clock, stream);
    occupy<<<blocks, 256, 0, stream>>>(on_device);
    const double order = await_order(signal);
    finish(stream);
    const Moment after = compare_clocks(clock, stream);
    CHECK(cudaMemcpy(&ends, on_device, sizeof ends, cudaMemcpyDefault));
    report(ends, order, before, after, ends.checksum == checksum);
  }
}

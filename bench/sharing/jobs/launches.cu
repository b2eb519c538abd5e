// Times short launches by the program's own call and by the driver's function itself, in turns. Two
// processes would differ by more than smcc adds. Each line of input is answered for one stream.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>

#include <cstring>

#include "protocol.cuh"

constexpr unsigned kRounds = 100, kLaunches = 200, kBlocks = 8;

__global__ void count(unsigned* launches) {
  if (threadIdx.x == 0) ++launches[blockIdx.x];
}

// Reads the driver's table of symbols, since `dlsym` would give smcc's function.
void* find_in_driver(const char* name) {
  link_map* driver;
  dlinfo(dlopen("libcuda.so.1", RTLD_NOW), RTLD_DI_LINKMAP, &driver);
  const auto table = [&](ElfW(Sxword) tag) {
    const ElfW(Dyn)* entry = driver->l_ld;
    while (entry->d_tag != tag) ++entry;
    return entry->d_un.d_ptr;
  };
  auto* symbol = reinterpret_cast<const ElfW(Sym)*>(table(DT_SYMTAB));
  while (std::strcmp(reinterpret_cast<const char*>(table(DT_STRTAB)) + symbol->st_name, name)) ++symbol;
  return reinterpret_cast<void*>(driver->l_addr + symbol->st_value);
}

void time_launches(cudaStream_t stream) {
  using Launch = decltype(&cuLaunchKernel);
  const Launch ways[] = {cuLaunchKernel, reinterpret_cast<Launch>(find_in_driver("cuLaunchKernel"))};
  CUfunction kernel;
  unsigned *launches, counted;
  CHECK(cudaGetFuncBySymbol(&kernel, reinterpret_cast<void*>(count)));
  CHECK(cudaMalloc(&launches, kBlocks * sizeof *launches));
  CHECK(cudaMemsetAsync(launches, 0, kBlocks * sizeof *launches, stream));
  void* arguments[] = {&launches};
  std::vector<double> times[2];
  for (unsigned turn = 0; turn < 2 * kRounds; ++turn) {
    const double start = now();
    for (unsigned i = 0; i < kLaunches; ++i)
      CHECK(ways[turn % 2](kernel, kBlocks, 1, 1, 256, 1, 1, 0, stream, arguments, nullptr));
    times[turn % 2].push_back((now() - start) / kLaunches);
    finish(stream);
  }
  CHECK(cudaMemcpy(&counted, launches, sizeof counted, cudaMemcpyDefault));
  const bool is_right = counted == 2 * kRounds * kLaunches && ways[0] != ways[1];
  Reply().numbers("hooked", times[0]).numbers("plain", times[1]).flag("is_right", is_right);
}

int main() {
  cudaStream_t own;
  CHECK(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  greet();
  for (std::vector<std::string> words; !(words = next_command()).empty();)
    time_launches(words[0] == "own" ? own : nullptr);
}

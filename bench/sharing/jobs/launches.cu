// Times short launches by the program's own call and by the driver's function itself, in turns. Two
// processes would differ by more than smcc adds. Each line of input is answered for one stream.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "protocol.cuh"

constexpr unsigned kRounds = 100, kLaunches = 200, kBlocks = 8;

__global__ void count(unsigned* launches) {
  if (threadIdx.x == 0) ++launches[blockIdx.x];
}

// Reads the driver's file, since the symbols in memory lead to smcc's functions.
void* find_in_driver(const char* name) {
  link_map* driver;
  struct stat status;
  dlinfo(dlopen("libcuda.so.1", RTLD_NOW), RTLD_DI_LINKMAP, &driver);
  const int file = open(driver->l_name, O_RDONLY);
  CHECK(fstat(file, &status));
  auto* bytes = (const char*)mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  auto* sections = (const ElfW(Shdr)*)(bytes + ((const ElfW(Ehdr)*)bytes)->e_shoff);
  const ElfW(Shdr)* table = sections;
  while (table->sh_type != SHT_DYNSYM) ++table;
  const char* names = bytes + sections[table->sh_link].sh_offset;
  auto* symbol = (const ElfW(Sym)*)(bytes + table->sh_offset);
  while (std::strcmp(names + symbol->st_name, name) != 0) ++symbol;
  return (void*)(driver->l_addr + symbol->st_value);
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
    // Until smcc has seen the stream idle it asks the driver, which would slow the other way.
    wait_until(now() + 1000);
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

// Times on the GPU, and what they are on the host's clock.
#pragma once

#include "protocol.cuh"

using Nanoseconds = unsigned long long;

constexpr Nanoseconds kTickingTime = 1'000'000;

__device__ inline Nanoseconds device_nanoseconds() {
  Nanoseconds time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Returns the time at which it stops. The count of turns bounds it should the timer stand still.
__device__ inline Nanoseconds spin(Nanoseconds length) {
  const Nanoseconds begin = device_nanoseconds();
  Nanoseconds time = begin;
#pragma unroll 1
  for (unsigned turn = 0; time - begin < length && turn < 1 << 16; ++turn)
    time = device_nanoseconds();
  return time;
}

__global__ void tick(volatile Nanoseconds* clock) {
  for (unsigned turn = 0; turn < kTickingTime / 2000; ++turn) *clock = spin(2000);
}

// One moment on both clocks.
struct Moment {
  long long host, device;
};

// Keeps the tick that reached the host soonest. Its trip, of about a microsecond, makes every block
// seem to end that much later.
Moment compare_clocks(volatile Nanoseconds* clock, cudaStream_t stream) {
  for (int attempt = 0; attempt < 5; ++attempt) {
    *clock = 0;
    tick<<<1, 1, 0, stream>>>(clock);
    Moment best{};
    long long seen = 0;
    int ticks = 0;
    for (const double deadline = now() + 20e3; ticks < 100 && now() < deadline;) {
      const long long device = *clock, host = host_nanoseconds();
      if (device == seen) continue;
      seen = device;
      if (ticks++ == 0 || host - device < best.host - best.device) best = {host, device};
    }
    finish(stream);
    if (ticks == 100) return best;
  }
  std::fprintf(stderr, "the GPU's clock did not reach the host\n");
  std::exit(2);
}

// In microseconds. The clocks drift apart by several during one long launch.
inline double on_host(long long device, Moment before, Moment after) {
  const double rate = 1.0 * (after.host - before.host) / (after.device - before.device);
  return (before.host + (device - before.device) * rate) / 1e3;
}

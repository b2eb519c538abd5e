// The kernel that suspend.c runs. Its blocks last as long as the whole launch.
extern "C" __global__ void recurrence(unsigned turns, unsigned* values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned value = i;
  for (unsigned turn = 0; turn < turns; ++turn) value = (value ^ value >> 7) * 5 + turn;
  values[i] += value;
}

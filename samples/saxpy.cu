// An ordinary CUDA program, which knows nothing of smcc.
#include <cstdio>
#include <vector>

constexpr int kCount = 1 << 24, kSmSlots = 256;

__global__ void saxpy(float a, const float* x, float* y, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = a * x[i] + y[i];
}

__global__ void mark_sms(bool* used) {
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  used[sm] = true;
}

int main() {
  std::vector<float> values(kCount, 1);
  float *x, *y;
  bool *used, marks[kSmSlots] = {};
  cudaMalloc(&x, kCount * sizeof *x);
  cudaMalloc(&y, kCount * sizeof *y);
  cudaMalloc(&used, sizeof marks);
  for (float* to : {x, y}) cudaMemcpy(to, values.data(), kCount * sizeof *to, cudaMemcpyDefault);
  cudaMemset(used, 0, sizeof marks);

  saxpy<<<kCount / 256, 256>>>(2, x, y, kCount);
  mark_sms<<<100000, 256>>>(used);

  cudaMemcpy(values.data(), y, kCount * sizeof *y, cudaMemcpyDefault);
  cudaMemcpy(marks, used, sizeof marks, cudaMemcpyDefault);
  if (const cudaError_t error = cudaGetLastError()) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return 1;
  }
  int wrong = 0, sms = 0;
  for (float value : values) wrong += value != 3;
  for (bool mark : marks) sms += mark;
  std::printf("%d wrong values; blocks ran on %d SMs\n", wrong, sms);
  return wrong != 0;
}

// What a CUDA job can do in one request, or in one launch of a batch. Times are for 64 SMs of an
// H100.
#pragma once

#include <cuda_pipeline_primitives.h>
#include <mma.h>

#include <functional>
#include <string>

#include "../../common/values.cuh"

constexpr unsigned kCapacity = 256 * kMega;

// Four values a thread. With one, a twin is much faster than its original even when alone, which
// would pass for isolation.
template <int kScale>
struct Triad4 : Data {
  __device__ void operator()(Place at) const {
    const unsigned i = at.thread();
    if (i >= n / 4) return;
    const float4 x = reinterpret_cast<const float4*>(a)[i],
                 y = reinterpret_cast<const float4*>(b)[i];
    reinterpret_cast<float4*>(out)[i] = {x.x + kScale * y.x, x.y + kScale * y.y, x.z + kScale * y.z,
                                         x.w + kScale * y.w};
  }
};

__device__ inline void accumulate(float4& sum, float4 term) {
  sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
}

// One step of many, each of which adds shifted parts of an 8 MB table to 4 MB of state.
struct Sweep : Data {
  static constexpr unsigned kState = kMega, kTable = 2 * kMega, kSteps = 48, kTerms = 4;
  unsigned step;

  __host__ __device__ static unsigned shift(unsigned term) {
    return scramble(term) % kTable / 128 * 128;
  }
  __device__ void operator()(Place at) const {
    float4* state = reinterpret_cast<float4*>(out) + at.thread();
    float4 sum = step == 0 ? float4{} : *state;
    for (unsigned term = 0; term < kTerms; ++term) {
      const unsigned from = (4 * at.thread() + shift(step * kTerms + term)) % kTable;
      accumulate(sum, *reinterpret_cast<const float4*>(a + from));
    }
    *state = sum;
  }
};

// An embedding bag: each warp sums random rows of a 256 MB table.
struct Gather : Data {
  static constexpr unsigned kWidth = 128, kRows = 64 * kMega / kWidth, kBag = 32;

  __host__ __device__ static unsigned row(unsigned bag, unsigned member) {
    return scramble(bag * kBag + member) % kRows;
  }
  __device__ void operator()(Place at) const {
    float4 sum{};
#pragma unroll 4
    for (unsigned member = 0; member < kBag; ++member) {
      const float* from = a + row(at.thread() / 32, member) * kWidth;
      accumulate(sum, reinterpret_cast<const float4*>(from)[threadIdx.x % 32]);
    }
    reinterpret_cast<float4*>(out)[at.thread()] = sum;
  }
};

// Arithmetic alone, with a result for each warp. Eight blocks on an SM take about 10 µs.
struct Fma : Data {
  static constexpr unsigned kChains = 4, kTurns = 256;
  // 1, which gives the result a closed form that the compiler cannot know.
  float factor;

  __host__ __device__ static float term(unsigned thread) { return 1 + scramble(thread) % 8; }
  __device__ void operator()(Place at) const {
    const float step = term(at.thread());
    float chains[kChains] = {1, 2, 3, 4};
#pragma unroll 32
    for (unsigned turn = 0; turn < kTurns; ++turn) {
      for (float& it : chains) it = fmaf(it, factor, step);
    }
    float sum = chains[0] + chains[1] + chains[2] + chains[3];
    for (unsigned offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0) out[at.thread() / 32] = sum;
  }
};

// Each body sums its squared distances to the first `n`, which pass through shared memory in tiles.
struct Bodies : Data {
  __device__ void operator()(Place at) const {
    __shared__ float2 tile[256];
    const float x = a[at.thread()], y = b[at.thread()];
    float sum = 0;
    for (unsigned first = 0; first < n; first += blockDim.x) {
      tile[threadIdx.x] = {a[first + threadIdx.x], b[first + threadIdx.x]};
      __syncthreads();
      for (unsigned j = 0; j < blockDim.x; ++j) {
        const float dx = tile[j].x - x, dy = tile[j].y - y;
        sum = fmaf(dx, dx, fmaf(dy, dy, sum));
      }
      __syncthreads();
    }
    out[at.thread()] = sum;
  }
};

// 128 by 128 tiles on tensor cores, with 32 by 64 results in each of 8 warps. The next 16 terms are
// copied while these are multiplied.
struct TensorProduct : Data {
  __device__ void operator()(Place at) const {
    using namespace nvcuda::wmma;
    __shared__ alignas(32) float lefts[2][128][20], rights[2][16][136];
    const unsigned t = threadIdx.x, top = t / 64 * 32, side = t / 32 % 2 * 64;
    const unsigned row = at.block.y * 128 + top, column = at.block.x * 128 + side;
    const auto fetch = [&](unsigned k) {
      for (unsigned half = 0; half < 2 && k < n; ++half) {
        const unsigned i = t + 256 * half, x = i % 4 * 4, y = i % 32 * 4;
        __pipeline_memcpy_async(&lefts[k / 16 % 2][i / 4][x],
                                a + (at.block.y * 128 + i / 4) * n + k + x, 16);
        __pipeline_memcpy_async(&rights[k / 16 % 2][i / 32][y],
                                b + (k + i / 32) * n + at.block.x * 128 + y, 16);
      }
      __pipeline_commit();
    };
    fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> left[2];
    fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> right[4];
    fragment<accumulator, 16, 16, 8, float> sums[8];
    for (auto& it : sums) fill_fragment(it, 0);
    fetch(0);
    for (unsigned k = 0; k < n; k += 16) {
      __pipeline_wait_prior(0);
      __syncthreads();
      fetch(k + 16);
      for (unsigned stage = k / 16 % 2, j = 0; j < 16; j += 8) {
        for (int i = 0; i < 2; ++i) load_matrix_sync(left[i], &lefts[stage][top + 16 * i][j], 20);
        for (int i = 0; i < 4; ++i) load_matrix_sync(right[i], &rights[stage][j][side + 16 * i], 136);
        for (int i = 0; i < 8; ++i) mma_sync(sums[i], left[i / 4], right[i % 4], sums[i]);
      }
    }
    for (int i = 0; i < 8; ++i) {
      float* corner = out + (row + i / 4 * 16) * n + column + i % 4 * 16;
      store_matrix_sync(corner, sums[i], n, mem_row_major);
    }
  }
};

// The inputs as a reference reads them. The host has no copy, and computes them.
struct Inputs {
  float *first, *second;

  Data data(float* out, unsigned n) const { return {first, second, out, n}; }
#ifdef __CUDA_ARCH__
  __host__ __device__ float a(unsigned i) const { return first[i]; }
  __host__ __device__ float b(unsigned i) const { return second[i]; }
#else
  __host__ __device__ float a(unsigned i) const { return ::a(i); }
  __host__ __device__ float b(unsigned i) const { return ::b(i); }
#endif
};

template <class Expected>
__global__ void tabulate(float* out, Expected expected) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = expected(i);
}

struct Work {
  using Launch = std::function<void(float* out, cudaStream_t)>;

  // `launch` writes `count` values, a multiple of 256, and `expected` gives any of them.
  template <class Expected>
  Work(unsigned count, Launch launch, Expected expected)
      : count(count),
        launch(launch),
        expected(expected),
        launch_reference([=](float* out, cudaStream_t stream) {
          tabulate<<<count / 256, 256, 0, stream>>>(out, expected);
        }) {}

  // Declares that the work streams through this many buffers as long as its output.
  Work& streaming(unsigned buffers) {
    bytes = 1.0 * buffers * count * sizeof(float);
    return *this;
  }

  unsigned count;
  Launch launch;
  std::function<float(unsigned)> expected;
  Launch launch_reference;
  double bytes = 0;
};

template <class Kernel>
Work::Launch once(Inputs in, unsigned n, dim3 grid) {
  return [=](float* out, cudaStream_t stream) {
    ordinary<<<grid, 256, 0, stream>>>(Kernel{in.data(out, n)});
  };
}

// `Kernel` gives x a + y b.
template <class Kernel>
Work linear(Inputs in, unsigned n, unsigned blocks, float x, float y) {
  const auto expected = [=] __host__ __device__(unsigned i) { return x * in.a(i) + y * in.b(i); };
  return Work(n, once<Kernel>(in, n, blocks), expected).streaming(y == 0 ? 2 : 3);
}

// A layer with `kSide` inputs and outputs, applied to `rows` tokens.
template <class Kernel = Sgemm, unsigned kSide = 1024>
Work product(Inputs in, unsigned rows) {
  return {rows * kSide, once<Kernel>(in, kSide, {kSide / 128, rows / 128}),
          [=] __host__ __device__(unsigned i) {
            return sum(kSide, [&](unsigned k) {
              return in.a(i / kSide * kSide + k) * in.b(k * kSide + i % kSide);
            });
          }};
}

inline Work bodies(Inputs in, unsigned count) {
  constexpr unsigned kOthers = 8192;
  return {count, once<Bodies>(in, kOthers, count / 256), [=] __host__ __device__(unsigned i) {
            return sum(kOthers, [&](unsigned j) {
              const float dx = in.a(j) - in.a(i), dy = in.b(j) - in.b(i);
              return dx * dx + dy * dy;
            });
          }};
}

inline Work sweeps(Inputs in) {
  const auto launch = [=](float* out, cudaStream_t stream) {
    for (unsigned step = 0; step < Sweep::kSteps; ++step) {
      ordinary<<<Sweep::kState / 1024, 256, 0, stream>>>(Sweep{in.data(out, Sweep::kState), step});
    }
  };
  return {Sweep::kState, launch, [=] __host__ __device__(unsigned i) {
            return sum(Sweep::kSteps * Sweep::kTerms, [&](unsigned term) {
              return in.a((i + Sweep::shift(term)) % Sweep::kTable);
            });
          }};
}

inline Work gather(Inputs in, unsigned bags) {
  const unsigned n = bags * Gather::kWidth;
  return {n, once<Gather>(in, n, bags / 8), [=] __host__ __device__(unsigned i) {
            return sum(Gather::kBag, [&](unsigned member) {
              return in.a(Gather::row(i / Gather::kWidth, member) * Gather::kWidth +
                          i % Gather::kWidth);
            });
          }};
}

inline Work arithmetic(Inputs in, unsigned warps) {
  const auto launch = [=](float* out, cudaStream_t stream) {
    ordinary<<<warps / 8, 256, 0, stream>>>(Fma{in.data(out, warps), 1});
  };
  return {warps, launch, [] __host__ __device__(unsigned warp) {
            return sum(32, [&](unsigned lane) {
              return 1 + 2 + 3 + 4 + Fma::kChains * Fma::kTurns * Fma::term(warp * 32 + lane);
            });
          }};
}

inline Work work_named(const std::string& name, Inputs in) {
  constexpr unsigned n = kCapacity;
  // Requests, of about 0.5 ms.
  if (name == "sgemm") return product(in, 4096);
  if (name == "add") return linear<Triad4<1>>(in, 112 * kMega, 112 * kMega / 1024, 1, 1);
  if (name == "l2") return sweeps(in);
  if (name == "gather") return gather(in, 81920);
  // Memory hogs, of 1 to 2 ms.
  if (name == "copy") return linear<Copy4>(in, n, n / 1024, 1, 0);
  if (name == "triad") return linear<Triad4<3>>(in, n, n / 1024, 1, 3);
  if (name == "scalar_add") return linear<Add>(in, n, n / 256, 1, 1);
  if (name == "strided") return linear<StridedAxpy>(in, n, 1024, 3, 1);
  // Arithmetic, of several milliseconds.
  if (name == "fma") return arithmetic(in, 2 * kMega);
  if (name == "matmul") return product(in, 32768);
  if (name == "bodies") return bodies(in, kMega);
  if (name == "tensor_matmul") return product<TensorProduct, 4096>(in, 4096);
  std::fprintf(stderr, "no work is called %s\n", name.c_str());
  std::exit(2);
}

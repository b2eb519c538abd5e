// gpu.h in PTX.
#include "gpu.h"

#define SPECIAL(name)                                 \
  ({                                                  \
    u32 value;                                        \
    __asm__("mov.u32 %0, %%" name ";" : "=r"(value)); \
    value;                                            \
  })
#define AXIS(name) \
  (axis == 0 ? SPECIAL(name ".x") : axis == 1 ? SPECIAL(name ".y") : SPECIAL(name ".z"))
#define REDUCE(operation) \
  __asm__ volatile("redux.sync." operation ".u32 %0, %0, %1;" : "+r"(value) : "r"(lanes))

// Whether the target has redux.sync. The compiler defines it.
bool gpu_reduces();

u64 gpu_nanoseconds() {
  u64 time;
  __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

u32 gpu_sm() { return SPECIAL("smid"); }
u32 gpu_warp() { return SPECIAL("warpid"); }
u32 gpu_lane() { return SPECIAL("laneid"); }
u32 gpu_lanes_before() { return SPECIAL("lanemask_lt"); }
u32 gpu_block_index(u32 axis) { return AXIS("ctaid"); }
u32 gpu_block_size(u32 axis) { return AXIS("ntid"); }
u32 gpu_thread_index(u32 axis) { return AXIS("tid"); }
u32 gpu_grid_size(u32 axis) { return AXIS("nctaid"); }

u32 gpu_active() {
  u32 lanes;
  __asm__ volatile("activemask.b32 %0;" : "=r"(lanes));
  return lanes;
}

u32 gpu_ballot(u32 lanes, bool holds) { return __nvvm_vote_ballot_sync(lanes, holds); }
u32 gpu_match(u32 lanes, u64 value) { return __nvvm_match_any_sync_i64(lanes, value); }
u32 gpu_shuffle(u32 lanes, u32 value, u32 from) {
  return __nvvm_shfl_sync_idx_i32(lanes, value, from, 31);
}

u32 gpu_sum(u32 lanes, u32 value) {
  if (gpu_reduces()) {
    REDUCE("add");
    return value;
  }
  u32 sum = 0;
  for (u32 left = lanes; left; left &= left - 1)
    sum += gpu_shuffle(lanes, value, __builtin_ctz(left));
  return sum;
}

u32 gpu_max(u32 lanes, u32 value) {
  if (gpu_reduces()) {
    REDUCE("max");
    return value;
  }
  u32 most = 0;
  for (u32 left = lanes; left; left &= left - 1) {
    most = __builtin_elementwise_max(most, gpu_shuffle(lanes, value, __builtin_ctz(left)));
  }
  return most;
}

Pair gpu_glance(const void* at) {
  u64 low, high;
  const auto global = (const char [[clang::address_space(1)]]*)at;
  __asm__("ld.global.ca.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(global));
  return (Pair){low, high};
}

#define ADD_UNLESS_ZERO(type, operand)                                                       \
  __asm__ volatile("{ .reg .pred %%padds; setp.ne." type                                     \
                   " %%padds, %1, 0;\n\t"                                                    \
                   "@%%padds red.relaxed.gpu.global.add." type " [%0], %1; }" ::"l"(global), \
                   operand                                                                   \
                   : "memory")

void gpu_add_unless_zero(char* at, u64 value, u64 bytes) {
  const auto global = (char [[clang::address_space(1)]]*)at;
  if (bytes == 4) ADD_UNLESS_ZERO("u32", "r"((u32)value));
  if (bytes == 8) ADD_UNLESS_ZERO("u64", "l"(value));
}

void gpu_fence() { __asm__ volatile("fence.acq_rel.gpu;" ::: "memory"); }
void gpu_fence_system() { __asm__ volatile("membar.sys;" ::: "memory"); }
void gpu_end_thread() { __asm__ volatile("exit;" ::: "memory"); }

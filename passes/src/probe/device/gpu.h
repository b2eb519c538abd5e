// All that probes need of the GPU. Tests give these other bodies, and run probes on the host.
#pragma once

typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef __INT64_TYPE__ i64;
typedef u64 Pair [[clang::ext_vector_type(2)]];

u64 gpu_nanoseconds();
u32 gpu_sm();
u32 gpu_warp();
u32 gpu_lane();
u32 gpu_lanes_before();
u32 gpu_block_index(u32 axis);
u32 gpu_block_size(u32 axis);
u32 gpu_thread_index(u32 axis);
u32 gpu_grid_size(u32 axis);

// Whether the program runs in one thread of a block. The compiler defines it.
bool gpu_is_alone();

// The lanes that are at this call together. Each collective is for `lanes` that all make it.
u32 gpu_active();
u32 gpu_ballot(u32 lanes, bool holds);
u32 gpu_match(u32 lanes, u64 value);
u32 gpu_shuffle(u32 lanes, u32 value, u32 from);
u32 gpu_sum(u32 lanes, u32 value);
u32 gpu_max(u32 lanes, u32 value);

// Sixteen aligned bytes of an arena, as they were at some time in this launch.
Pair gpu_glance(const void* at);

// A relaxed atomic, of 4 bytes or 8.
void gpu_add_unless_zero(char* at, u64 value, u64 bytes);

void gpu_fence();
void gpu_fence_system();
void gpu_end_thread();

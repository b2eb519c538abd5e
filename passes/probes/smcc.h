// For probes: eBPF programs that smcc compiles into CUDA kernels. docs/reference/probes.md is the
// manual.
//
// It needs no other header. To use libbpf's or a vmlinux.h too, include them first.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

// In a map, these are printed as a kernel's name, as that and a line of source, and in hexadecimal.
typedef u32 smcc_kernel_t;
typedef u32 smcc_site_t;
typedef u64 smcc_address_t;

enum smcc_space { SMCC_GLOBAL = 1, SMCC_SHARED };
enum smcc_operation { SMCC_LOAD = 1, SMCC_STORE, SMCC_ATOMIC };

// What a program's argument points at. A field that means nothing at a site is 0.
struct smcc_context {
  // A generic address in global memory, or an offset in shared memory.
  smcc_address_t address;
  union {
    // At an exit or a block's end: smcc_nanoseconds() when the thread started.
    u64 started;
    // At a branch: 1 if this thread takes it.
    u64 taken;
    // At a tensor-core instruction: this thread's share of the multiplies and adds.
    u64 operations;
  };
  // The bytes that this thread moves.
  u32 size;
  enum smcc_space space;
  enum smcc_operation operation;
  u32 line;
  // Each process numbers these three from 0. A site is the instructions of one kind that come from
  // one line of one kernel.
  smcc_site_t site;
  smcc_kernel_t kernel;
  u32 launch;
  u32 reserved;
  // The first eight bytes of each of the kernel's first arguments, widened with zeros.
  u64 arguments[16];
};

// --- What libbpf would declare

#ifndef __BPF_HELPERS__
#define SEC(name) __attribute__((section(name), used))
#define __uint(name, value) int (*name)[value]
#define __type(name, value) __typeof__(value)* name

static void* (*const bpf_map_lookup_elem)(void* map, const void* key) = (void*)1;
static long (*const bpf_map_update_elem)(void* map, const void* key, const void* value,
                                         u64 flags) = (void*)2;
static long (*const bpf_map_delete_elem)(void* map, const void* key) = (void*)3;
static long (*const bpf_trace_printk)(const char* format, u32 bytes, ...) = (void*)6;
static long (*const bpf_ringbuf_output)(void* ring, void* record, u64 bytes,
                                        u64 flags) = (void*)130;

#define SMCC_PICK(zero, a, b, c, d, e, f, g, h, i, j, k, l, picked, ...) picked
#define SMCC_COUNT(...) SMCC_PICK(0, ##__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define bpf_printk(format, ...)                                                         \
  ({                                                                                    \
    _Static_assert(SMCC_COUNT(__VA_ARGS__) <= 3, "bpf_printk takes at most 3 numbers"); \
    bpf_trace_printk(format, sizeof(format), ##__VA_ARGS__);                            \
  })
#endif

// --- Maps

#define SMCC_MAP(name, kind, key_type, value_type, entries) \
  struct {                                                  \
    __uint(type, kind);                                     \
    __uint(max_entries, entries);                           \
    __type(key, key_type);                                  \
    __type(value, value_type);                              \
  } name SEC(".maps")

// An array's key is a type of four bytes. A per-thread array has a value for each key and thread.
#define SMCC_HASH(name, key, value, entries) SMCC_MAP(name, 1, key, value, entries)
#define SMCC_ARRAY(name, key, value, entries) SMCC_MAP(name, 2, key, value, entries)
#define SMCC_PER_THREAD(name, key, value, entries) SMCC_MAP(name, 1502, key, value, entries)
#define SMCC_RING(name, record, bytes) SMCC_MAP(name, 27, u32, record, bytes)

// Every site's number is below this.
#define SMCC_SITES 65536

// The flags of bpf_map_update_elem.
enum { SMCC_ANY, SMCC_IF_NEW, SMCC_IF_KNOWN };

// Adds to a counter of 4 or 8 bytes. A map whose values meet nothing but this is the cheapest kind.
#define smcc_add(counter, amount) ((void)__sync_fetch_and_add(counter, amount))

// Gives 0, or 2 if the ring is full.
#define smcc_output(ring, record) bpf_ringbuf_output(ring, record, sizeof *(record), 0)

// The value of a key in a hash, which starts as zeros. It is null if the hash is full.
#define smcc_entry(hash, key)                                        \
  ({                                                                 \
    const void* smcc_key = (key);                                    \
    __typeof__((hash)->value) smcc_value;                            \
    if (!(smcc_value = bpf_map_lookup_elem(hash, smcc_key))) {       \
      __typeof__(*smcc_value) smcc_zeros;                            \
      __builtin_memset(&smcc_zeros, 0, sizeof smcc_zeros);           \
      bpf_map_update_elem(hash, smcc_key, &smcc_zeros, SMCC_IF_NEW); \
      smcc_value = bpf_map_lookup_elem(hash, smcc_key);              \
    }                                                                \
    smcc_value;                                                      \
  })

// --- The thread

static u64 (*const smcc_nanoseconds)(void) = (void*)502;
static u32 (*const smcc_sm)(void) = (void*)509;
// The warp's place in its SM.
static u32 (*const smcc_warp)(void) = (void*)510;
static u32 (*const smcc_lane)(void) = (void*)511;

static void (*const smcc_block_index)(u64* x, u64* y, u64* z) = (void*)503;
static void (*const smcc_block_size)(u64* x, u64* y, u64* z) = (void*)504;
static void (*const smcc_thread_index)(u64* x, u64* y, u64* z) = (void*)505;
static void (*const smcc_grid_size)(u64* x, u64* y, u64* z) = (void*)508;

// Orders the thread's accesses as the whole system sees them.
static void (*const smcc_fence)(void) = (void*)506;
// It changes the program's results, so the probe must be given `,allow-exit`.
static void (*const smcc_end_thread)(void) = (void*)507;

// --- The lanes of a warp that are at one call together

// A bit for each lane whose value is not 0, and for each whose value equals this lane's.
static u32 (*const smcc_ballot)(u64 value) = (void*)600;
static u32 (*const smcc_match)(u64 value) = (void*)601;
static u32 (*const smcc_max)(u32 value) = (void*)602;

// Those of `lanes` that come before this one.
static inline u32 smcc_before(u32 lanes) { return lanes & ((1u << smcc_lane()) - 1); }

// 1 if this lane is the first to have its value, else 0.
static inline u32 smcc_is_first_with(u64 value) { return smcc_before(smcc_match(value)) == 0; }

// 1 in one lane, and 0 in the others.
static inline u32 smcc_is_first(void) { return smcc_before(smcc_ballot(1)) == 0; }

// The launch contract of twins, as docs/reference/launching.md states it.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { ABI = 2, MAILBOX_BYTES = 44, FINISHED = 1 };

// The manifest has these. A twin that does not loop has the width 0.
typedef struct {
  uint32_t width;
  bool polls;
} Twin;

typedef struct {
  uint32_t grid[3], shared_bytes;
} Shape;

typedef struct {
  Shape shape;
  struct {
    const char* name;
    uint64_t value;
  } parameters[24];
} Plan;

static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
static uint32_t covering(uint32_t count, uint32_t size) { return (count + size - 1) / size; }
static uint32_t mailbox(Shape original) { return covering(original.shared_bytes, 4) * 4; }

static uint32_t shift(uint32_t divisor) {
  return divisor == 1 ? 0 : 32 - __builtin_clz(divisor - 1);
}

static uint32_t magic(uint32_t divisor) {
  return (((1ull << shift(divisor)) - divisor) << 32) / divisor + 1;
}

// For a stream with `sms` SMs, each of which holds `per_sm` blocks of the twin.
static Plan plan(Twin twin, Shape original, uint32_t sms, uint32_t per_sm, uint64_t queue) {
  const uint32_t x = original.grid[0], y = original.grid[1], z = original.grid[2];
  const bool loops = twin.width > 0;
  const uint32_t grain = loops ? least(twin.width, covering(x * y * z, sms * per_sm)) : 1;
  const uint32_t columns = covering(x, grain), steps = columns * y * z;
  const uint32_t crew = loops ? least(covering(steps, sms), per_sm) * sms : 0;
  const uint32_t dealt = loops && !twin.polls ? least(crew, steps) : steps;
  return (Plan){
      {{loops ? dealt : x, loops ? 1 : y, loops ? 1 : z}, mailbox(original) + MAILBOX_BYTES},
      {{"queue", queue},
       {"tickets", queue},
       {"grid_x", x},
       {"grid_y", y},
       {"grid_z", z},
       {"grain", grain},
       {"columns", columns},
       {"magic_x", magic(columns)},
       {"shift_x", shift(columns)},
       {"magic_y", magic(y)},
       {"shift_y", shift(y)},
       {"steps", steps},
       {"dealt", dealt},
       {"crew", crew},
       {"taper", loops ? UINT32_MAX / (2 * crew) : 0},
       {"max_steps", !loops       ? 0
                     : twin.polls ? 1
                                  : 16},
       {"chunk_cycles", 24000},
       {"patience", 1 << 20},
       {"last_sm", UINT32_MAX},
       {"mailbox", mailbox(original)}}};
}

// What a yielding twin keeps of a suspended block, as the manifest gives it.
typedef struct {
  uint32_t thread_words, shared_bytes;
} Saved;

typedef struct {
  uint32_t bytes, threads_at;
} Slot;

static inline Slot plan_slot(Saved saved, Shape original, uint32_t threads) {
  const uint32_t threads_at = 128 + covering(saved.shared_bytes + original.shared_bytes, 128) * 128;
  return (Slot){threads_at + covering(threads, 32) * saved.thread_words * 128, threads_at};
}

// Any parameter that the plan does not name is 0.
static uint64_t value_of(const Plan* plan, const char* name) {
  for (int i = 0; plan->parameters[i].name; ++i) {
    if (strcmp(plan->parameters[i].name, name) == 0) return plan->parameters[i].value;
  }
  return 0;
}

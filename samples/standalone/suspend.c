// Suspends a kernel in the middle of its blocks, on the whole GPU, and resumes it on some of the
// SMs. It needs the CUDA driver and jansson, and nothing of smcc's. docs/reference/launching.md has
// the commands.
#include <unistd.h>

#include "host.h"
#include "plan.h"

enum { BLOCKS = 64, THREADS = 256, TURNS = 1 << 24, CHECKED = 16, MOST_PARAMETERS = 64 };

// What the host and the workers tell each other.
typedef struct {
  uint32_t must_stop, generation;
  uint64_t suspensions, without_room;
  uint32_t status[];
} Words;

static CUdeviceptr zeros(size_t bytes) {
  CUdeviceptr address;
  CHECK(cuMemAlloc(&address, bytes));
  CHECK(cuMemsetD8(address, 0, bytes));
  return address;
}

static uint32_t expected(uint32_t value) {
  for (uint32_t turn = 0; turn < TURNS; ++turn) value = (value ^ value >> 7) * 5 + turn;
  return value;
}

int main(int count, char** arguments) {
  REQUIRE(count == 4, "usage: suspend PTX MANIFEST SMS\n");
  json_t *manifest = read_manifest(arguments[2], ABI), *item;
  json_t* sizes = json_object_get(manifest, "yielding");
  json_t* file = json_array_get(json_object_get(manifest, "files"), 0);
  json_t* remark = about("recurrence", file, "kernels");
  json_t* traits = json_object_get(remark, "yielding_twin");
  REQUIRE(number(traits, "width") == 1, "recurrence has no yielding twin that loops\n");

  CUdevice device;
  CUcontext context;
  CUmodule module;
  CUfunction twin;
  CUstream everywhere;
  unsigned sms = atoi(arguments[3]);
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  const CUstream fenced = fenced_stream(device, &sms);
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuStreamCreate(&everywhere, CU_STREAM_NON_BLOCKING));
  CHECK(cuModuleLoad(&module, arguments[1]));
  const char* name = text(json_object_get(remark, "yield_points"), "companion");
  CHECK(cuModuleGetFunction(&twin, module, name));

  Words* words;
  const size_t word_bytes = sizeof *words + number(sizes, "status_bytes");
  CHECK(cuMemHostAlloc((void**)&words, word_bytes, CU_MEMHOSTALLOC_DEVICEMAP));
  memset(words, 0, word_bytes);
  const Shape original = {{BLOCKS, 1, 1}, 0};
  const Saved saved = {number(traits, "thread_words"), number(traits, "shared_bytes")};
  const Slot slot = plan_slot(saved, original, THREADS);
  const Plan steps = plan((Twin){0}, original, 1, 1, zeros(number(sizes, "counter_bytes")));
  const Plan orders = {
      .parameters = {{"status", (uintptr_t)words->status},
                     {"control", zeros(number(sizes, "control_bytes"))},
                     {"taken_at", (uintptr_t)&words->must_stop},
                     {"generation_at", (uintptr_t)&words->generation},
                     {"heeds", 0xFFFF},
                     {"yields", 1},
                     {"area", zeros(number(sizes, "area_header_bytes") + BLOCKS * slot.bytes)},
                     {"suspensions", (uintptr_t)&words->suspensions},
                     {"without_room", (uintptr_t)&words->without_room},
                     {"slots", BLOCKS},
                     {"slot_bytes", slot.bytes},
                     {"threads_at", slot.threads_at}}};

  // The original's arguments, and then the twin's. Each of these values fills the start of its word.
  static uint32_t results[BLOCKS * THREADS];
  uint64_t values[MOST_PARAMETERS] = {TURNS, zeros(sizeof results)};
  size_t used = 2;
  EACH(item, manifest, "twin_parameters") {
    values[used++] = value_of(&steps, text(item, "name")) | value_of(&orders, text(item, "name"));
  }
  EACH(item, sizes, "parameters") values[used++] = value_of(&orders, text(item, "name"));
  void* parameters[MOST_PARAMETERS];
  for (size_t i = 0; i < used; ++i) parameters[i] = &values[i];
  CHECK(cuCtxSynchronize());

  volatile Words* shared = words;
  const unsigned shared_bytes = steps.shape.shared_bytes;
  CHECK(cuLaunchKernel(twin, BLOCKS, 1, 1, THREADS, 1, 1, shared_bytes, everywhere, parameters, 0));
  usleep(10000);
  shared->must_stop = 1;
  CHECK(cuStreamSynchronize(everywhere));
  REQUIRE(shared->status[0] != FINISHED, "the kernel ended before it was told to stop\n");

  // No SM is in use now. A grid that starts at once may still see the order to stop.
  shared->must_stop = 0;
  for (int grids = 0; shared->status[0] != FINISHED; ++grids) {
    REQUIRE(grids < 100, "the kernel does not end\n");
    CHECK(cuLaunchKernel(twin, BLOCKS, 1, 1, THREADS, 1, 1, shared_bytes, fenced, parameters, 0));
    CHECK(cuStreamSynchronize(fenced));
  }
  CHECK(cuMemcpyDtoH(results, values[1], sizeof results));
  for (unsigned i = 0; i < BLOCKS * THREADS; i += BLOCKS * THREADS / CHECKED + 1) {
    REQUIRE(results[i] == expected(i), "value %u is %#x\n", i, results[i]);
  }
  printf("%" PRIu64 " blocks were suspended, and ended right on %u SMs\n", shared->suspensions, sms);
}

// Runs the twin of saxpy's probed copy on some of a GPU's SMs, and prints the probes' arrays. It
// needs the CUDA driver and jansson, and nothing of smcc's. docs/reference/launching.md has the
// commands.
#include "host.h"
#include "plan.h"

enum { COUNT = 1 << 20, THREADS = 256, MOST_PARAMETERS = 64, MOST_PROBES = 8 };

static CUdeviceptr upload(const void* data, size_t bytes) {
  CUdeviceptr address;
  CHECK(cuMemAlloc(&address, bytes));
  CHECK(cuMemcpyHtoD(address, data, bytes));
  return address;
}

static CUdeviceptr make_arena(json_t* probe) {
  uint8_t* arena = calloc(number(probe, "arena_bytes") + 1, 1);
  json_t *write, *byte;
  EACH(write, probe, "initial") {
    EACH(byte, write, "bytes") arena[number(write, "at") + at] = json_integer_value(byte);
  }
  const CUdeviceptr address = upload(arena, number(probe, "arena_bytes") + 1);
  free(arena);
  return address;
}

// The sum of a field's copies.
static uint64_t read_field(const uint8_t* value, json_t* map, json_t* field) {
  uint64_t sum = 0;
  for (uint64_t copy = 0; copy < number(map, "copies"); ++copy) {
    uint64_t term = 0;
    const uint8_t* from = value + copy * number(map, "copy_stride") + number(field, "at") / 8;
    memcpy(&term, from, number(field, "bits") / 8);
    sum += term;
  }
  return sum;
}

static void print_arrays(json_t* probe, CUdeviceptr address) {
  uint8_t* arena = malloc(number(probe, "arena_bytes") + 1);
  CHECK(cuMemcpyDtoH(arena, address, number(probe, "arena_bytes") + 1));
  json_t *map, *field;
  EACH(map, probe, "maps") {
    if (strcmp(text(map, "kind"), "array") != 0) continue;
    for (uint64_t slot = 0; slot < number(map, "slots"); ++slot) {
      const uint8_t* value = arena + number(map, "values_at") + slot * number(map, "stride");
      EACH(field, map, "value") {
        const uint64_t sum = read_field(value, map, field);
        if (sum == 0) continue;
        printf("%s[%" PRIu64 "] %s %" PRIu64 "\n", text(map, "name"), slot, text(field, "name"),
               sum);
      }
    }
  }
  free(arena);
}

int main(int count, char** arguments) {
  REQUIRE(count == 4, "usage: launch PTX MANIFEST SMS\n");
  json_t *manifest = read_manifest(arguments[2], ABI), *item;
  json_t* file = json_array_get(json_object_get(manifest, "files"), 0);
  const char* entry = text(about("saxpy", file, "probed"), "entry");
  json_t* remark = about(entry ? entry : "saxpy", file, "kernels");
  json_t* traits = json_object_get(remark, "twin");
  REQUIRE(json_is_object(traits), "saxpy has no twin\n");
  const size_t probes = entry ? json_array_size(json_object_get(manifest, "probes")) : 0;
  REQUIRE(probes <= MOST_PROBES, "there are too many probes\n");

  CUdevice device;
  CUmodule module;
  CUfunction twin;
  unsigned sms = atoi(arguments[3]);
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  const CUstream stream = fenced_stream(device, &sms);
  CHECK(cuModuleLoad(&module, arguments[1]));
  CHECK(cuModuleGetFunction(&twin, module, text(remark, "companion")));

  // The original's arguments. Each of these values fills the start of its word.
  static float x[COUNT], y[COUNT];
  for (int i = 0; i < COUNT; ++i) x[i] = i % 1000, y[i] = 1;
  uint64_t values[MOST_PARAMETERS] = {COUNT, 0, upload(x, sizeof x), upload(y, sizeof y)};
  memcpy(&values[1], &(float){2}, sizeof(float));
  size_t used = 4;

  // A probed copy's: its first site, its number, its launch's number, and the arenas.
  used += entry ? 3 : 0;
  const uint64_t* arenas = values + used;
  EACH(item, manifest, "probes") if (at < probes) values[used++] = make_arena(item);

  // A twin's. THREADS is a multiple of 32, as needs_whole_warps may ask.
  CUdeviceptr queue;
  int per_sm;
  const Shape original = {{COUNT / THREADS, 1, 1}, 0};
  CHECK(cuMemAlloc(&queue, number(manifest, "queue_bytes")));
  CHECK(cuMemsetD8(queue, 0, number(manifest, "queue_bytes")));
  CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, twin, THREADS, MAILBOX_BYTES));
  const Twin form = {number(traits, "width"), json_is_true(json_object_get(traits, "polls"))};
  const Plan made = plan(form, original, sms, per_sm, queue);
  EACH(item, manifest, "twin_parameters") values[used++] = value_of(&made, text(item, "name"));

  void* parameters[MOST_PARAMETERS];
  for (size_t i = 0; i < used; ++i) parameters[i] = &values[i];
  const uint32_t* grid = made.shape.grid;
  CHECK(cuCtxSynchronize());
  CHECK(cuLaunchKernel(twin, grid[0], grid[1], grid[2], THREADS, 1, 1, made.shape.shared_bytes,
                       stream, parameters, NULL));
  CHECK(cuStreamSynchronize(stream));
  CHECK(cuMemcpyDtoH(y, values[3], sizeof y));
  for (int i = 0; i < COUNT; ++i) REQUIRE(y[i] == 1 + 2 * x[i], "y[%d] is %g\n", i, y[i]);

  printf("saxpy is right, on %u SMs\n", sms);
  EACH(item, manifest, "probes") if (at < probes) print_arrays(item, arenas[at]);
}

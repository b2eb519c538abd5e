// What the C samples share: reading the manifest, and making a green context.
#pragma once

#include <cuda.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(holds, ...) ((holds) ? (void)0 : (fprintf(stderr, __VA_ARGS__), exit(1)))
#define CHECK(call) REQUIRE((call) == CUDA_SUCCESS, "%s failed\n", #call)
#define EACH(item, owner, key) \
  for (size_t at = 0; (item = json_array_get(json_object_get(owner, key), at)); ++at)

static json_t* read_manifest(const char* path, json_int_t abi) {
  json_error_t error;
  json_t* manifest = json_load_file(path, 0, &error);
  REQUIRE(manifest, "%s\n", error.text);
  REQUIRE(json_integer_value(json_object_get(manifest, "abi")) == abi,
          "the twins have another launch contract\n");
  return manifest;
}

static uint64_t number(json_t* owner, const char* key) {
  return json_integer_value(json_object_get(owner, key));
}

static const char* text(json_t* owner, const char* key) {
  return json_string_value(json_object_get(owner, key));
}

static json_t* about(const char* kernel, json_t* file, const char* list) {
  json_t* item;
  EACH(item, file, list) if (strcmp(text(item, "kernel"), kernel) == 0) return item;
  return NULL;
}

// A stream of a green context, which rounds `*sms` up to what the GPU can fence.
static CUstream fenced_stream(CUdevice device, unsigned* sms) {
  CUdevResource all, part;
  CUdevResourceDesc description;
  CUgreenCtx fence;
  CUcontext context;
  CUstream stream;
  CHECK(cuDeviceGetDevResource(device, &all, CU_DEV_RESOURCE_TYPE_SM));
  CHECK(cuDevSmResourceSplitByCount(&part, &(unsigned){1}, &all, NULL, 0, *sms));
  CHECK(cuDevResourceGenerateDesc(&description, &part, 1));
  CHECK(cuGreenCtxCreate(&fence, description, device, CU_GREEN_CTX_DEFAULT_STREAM));
  CHECK(cuCtxFromGreenCtx(&context, fence));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuGreenCtxStreamCreate(&stream, fence, CU_STREAM_NON_BLOCKING, 0));
  *sms = part.sm.smCount;
  return stream;
}

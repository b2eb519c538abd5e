/* Partitions of a GPU's SMs inside one process, for C99 and C++.
 *
 * A partition is a tenant like those of `smcc run`: it takes SMs that no other holds, shows in
 * `smcc top`, and obeys `smcc set` and `smcc pause`. It needs no MPS. It holds the kernels, graphs
 * and large copies that are launched in its streams. Other streams run where they otherwise would.
 *
 * libsmcc.so works by taking the program's calls to the CUDA driver. So it must be linked into the
 * executable itself, ahead of libcuda, or be preloaded. The CMake and pkg-config files that
 * `smcc sdk` writes see to that.
 *
 * Every function is thread-safe. Each that returns an int gives 0 on success, and otherwise 1, with
 * the reason in smcc_last_error().
 */
#ifndef SMCC_H
#define SMCC_H

#ifdef __cplusplus
extern "C" {
#endif

/* Both cudaStream_t and CUstream point to this. */
struct CUstream_st;

typedef struct smcc_partition smcc_partition;

typedef enum {
  /* Neither lends nor borrows. */
  SMCC_FIXED = 0,
  /* Uses all the SMs that no fixed partition holds, and others give way while it works. */
  SMCC_LATENCY = 1,
  /* Uses those SMs too, gives way to a latency partition's work, and never starves. */
  SMCC_BATCH = 2
} smcc_class;

/* Makes a partition of `sms` SMs on the GPU whose CUDA ordinal is `device`. Kernels with no twin
 * run on that number rounded up to what hardware can fence.
 *
 * `name` is what `smcc set` knows it by: 1 to 64 letters, digits, dots, dashes or underscores, or
 * NULL for one that smcc chooses.
 *
 * Fails if too few SMs are free, if the name is taken, or if the library was loaded too late to
 * take the program's calls. */
int smcc_partition_create(smcc_partition** made, const char* name, int device, unsigned sms,
                          smcc_class kind);

/* Unbinds the partition's streams and frees its SMs. Like cudaFree, it first waits for all the
   process's work on that GPU. */
int smcc_partition_destroy(smcc_partition* partition);

/* Work follows from its next launch, which may wait for all earlier work. A running twin moves at
 * once, as far as fences exist for it: see docs/guides/sharing.md. If too few SMs are free, it
 * fails and the partition stays as it was. */
int smcc_partition_resize(smcc_partition* partition, unsigned sms);

int smcc_partition_set_class(smcc_partition* partition, smcc_class kind);

/* Sets what neighbours may add to a latency partition's time, as a percentage above 0 and up to 100.
 * It starts as 5. */
int smcc_partition_set_slowdown(smcc_partition* partition, double percent);

/* Gives the partition's size. The device still reports all its SMs, so size a grid whose blocks
 * wait for each other by what this gives when the partition is made. */
int smcc_partition_sms(const smcc_partition* partition, unsigned* sms);

/* Holds later launches in `stream` on `partition`, or with NULL unbinds the stream. */
int smcc_stream_bind(struct CUstream_st* stream, smcc_partition* partition);

/* Why this thread's last failed call failed. The text lasts until the thread's next call. */
const char* smcc_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* SMCC_H */

/* Tilewright's runtime: one thread pool for every kernel in a process. Link one copy, however many bundles you use. */
#ifndef TILEWRIGHT_RUNTIME_H
#define TILEWRIGHT_RUNTIME_H

#ifdef __INT64_TYPE__
typedef __INT64_TYPE__ tw_int64; /* int64_t, with no header */
#else
#include <stdint.h>
typedef int64_t tw_int64;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Pass this as a kernel's `parallel_for`. It runs task(closure, t) for each t below `tasks`, and returns when all have
   run. Any number of threads may call it at once, and so may the child of a fork. */
void tw_pool_run(void (*task)(void *closure, tw_int64 t), void *closure, tw_int64 tasks);

/* How many threads the pool may use, the caller included: TILEWRIGHT_THREADS, or else the cores that affinity and
   cgroup quotas allow. It is decided on first use, and again after a fork. */
int tw_pool_threads(void);

#ifdef __cplusplus
}
#endif
#endif

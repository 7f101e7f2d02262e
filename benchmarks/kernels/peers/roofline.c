/* The most arithmetic, copying and reading that the cores can do. VECTOR_BYTES and CHAINS come from the command line. */
#include "tilewright_runtime.h"

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));
typedef struct { char *to, *from; tw_int64 amount; } job;

void *memcpy(void *, const void *, __SIZE_TYPE__);

#ifdef __x86_64__
#define KEEP(value) __asm__ volatile("" : "+v"(value))
#define FENCE() __asm__ volatile("sfence" ::: "memory")
#else
#define KEEP(value) __asm__ volatile("" : "+w"(value))
#define FENCE()
#endif

/* Independent chains, enough to fill every port for the whole of an instruction's latency. */
void multiply_add(void *closure, tw_int64 task) {
    vector sums[CHAINS] = {0}, factor = (vector){0} + 0.001f;
    for (tw_int64 step = ((job *)closure)->amount; step > 0; step--) {
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++) {
            KEEP(factor);
            sums[chain] += factor * factor;
            KEEP(sums[chain]);
        }
    }
}

#define COPY(name, STORE)                                                                 \
    void name(void *closure, tw_int64 task) {                                             \
        job *j = closure;                                                                 \
        vector *to = (vector *)(j->to + task * j->amount), *end = to + j->amount / VECTOR_BYTES; \
        for (vector *from = (vector *)(j->from + task * j->amount); to < end; to += 4, from += 4) { \
            vector a = from[0], b = from[1], c = from[2], d = from[3];                    \
            STORE(a, to), STORE(b, to + 1), STORE(c, to + 2), STORE(d, to + 3);           \
        }                                                                                 \
        FENCE();                                                                          \
    }
#define PLAIN_STORE(value, place) *(place) = (value)
COPY(copy_vectors, PLAIN_STORE)
COPY(copy_streaming, __builtin_nontemporal_store)

#define READ(name, STREAMS)                                                               \
    void name(void *closure, tw_int64 task) {                                             \
        job *j = closure;                                                                 \
        tw_int64 length = j->amount / VECTOR_BYTES / STREAMS;                             \
        for (vector *from = (vector *)(j->from + task * j->amount), *end = from + length; from < end; from++) \
            _Pragma("unroll") for (int stream = 0; stream < STREAMS; stream++) {          \
                vector value = from[stream * length];                                     \
                KEEP(value);                                                              \
            }                                                                             \
    }
READ(read_one_stream, 1)
READ(read_four_streams, 4)

void copy_memcpy(void *closure, tw_int64 task) {
    job *j = closure;
    memcpy(j->to + task * j->amount, j->from + task * j->amount, j->amount);
}

void on_threads(void (*task)(void *, tw_int64), tw_int64 threads, char *to, char *from, tw_int64 amount) {
    job j = {to, from, amount};
    tw_pool_run(task, &j, threads);
}

/* Makes a list of CUDA launches in one call from Python. It is given the driver's functions, so it links to nothing. */
#include <stdint.h>

typedef struct {
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                  unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra);
    void *context;
    int64_t launches; /* which follow */
} plan;

typedef struct {
    void *function;
    int64_t blocks, threads, shared_bytes, memories, numbers;
    int64_t parameters[]; /* the position of each memory, and then the numbers */
} launch;

/* Gives the driver's status, which is 0 for success. */
__attribute__((visibility("default"))) int tw_start(plan *all, uint64_t *addresses, void *stream) {
    int status = all->push_context(all->context);
    if (status) return status;
    launch *each = (launch *)(all + 1);
    for (int64_t n = 0; n < all->launches && !status; n++) {
        int64_t count = each->memories + each->numbers;
        void *places[count + 1];
        for (int64_t p = 0; p < count; p++)
            places[p] = p < each->memories ? (void *)&addresses[each->parameters[p]] : (void *)&each->parameters[p];
        status = all->launch(each->function, each->blocks, 1, 1, each->threads, 1, 1, each->shared_bytes, stream, places, 0);
        each = (launch *)(each->parameters + count);
    }
    void *popped;
    all->pop_context(&popped);
    return status;
}

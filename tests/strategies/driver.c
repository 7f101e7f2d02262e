/* driver LIBRARY SYMBOL THREADED: runs one kernel on the tensors in standard input, and prints its outputs.

   Every buffer is an allocation of its own and of its exact size, so that AddressSanitizer sees any stray access.
   Without it, a canary follows each. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
enum { CANARY = 0 };
#else
enum { CANARY = 256 };
#endif
enum { INPUT, CONSTANT, OUTPUT, MOST_TENSORS = 256, JUNK = 0xff };

typedef struct buffer { unsigned char *start, *original; int64_t size, role; struct buffer *next; } buffer;
typedef void (*task_function)(void *, int64_t);
typedef struct { task_function task; void *closure; int64_t number; pthread_t thread; } job;

static buffer *first, **last = &first;
static int threaded;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    _Exit(1);
}

static int64_t number(void) {
    int64_t value;
    if (fread(&value, 8, 1, stdin) != 1) fail("short input");
    return value;
}

static void *allocate(int64_t size, int64_t alignment, int64_t role) {
    buffer *b = *last = calloc(1, sizeof *b);
    void *memory;
    last = &b->next;
    int64_t skew = CANARY && alignment < 64 ? alignment : 0;
    if (posix_memalign(&memory, 64, skew + size + CANARY)) fail("out of memory");
    *b = (buffer){(unsigned char *)memory + skew, 0, size, role, 0};
    memset(b->start, JUNK, size);
    memset(b->start + size, 0x5a, CANARY);
    if (role == INPUT || role == CONSTANT) {
        if (fread(b->start, 1, size, stdin) != (size_t)size) fail("short input");
        b->original = memcpy(malloc(size + 1), b->start, size);
    }
    return b->start;
}

static void *do_job(void *argument) {
    job *j = argument;
    j->task(j->closure, j->number);
    return 0;
}

static void parallel_for(task_function task, void *closure, int64_t tasks) {
    job *jobs = calloc(tasks + 1, sizeof *jobs);
    for (int64_t t = tasks - 1; t >= 0; t--) {
        jobs[t] = (job){task, closure, t};
        if (!threaded) do_job(&jobs[t]);
        else if (pthread_create(&jobs[t].thread, 0, do_job, &jobs[t])) fail("no thread");
    }
    for (int64_t t = 0; threaded && t < tasks; t++) pthread_join(jobs[t].thread, 0);
    free(jobs);
}

static void *find(void *library, const char *symbol, const char *suffix) {
    char name[512];
    snprintf(name, sizeof name, "%s_%s", symbol, suffix);
    void *function = library ? dlsym(library, name) : 0;
    if (!function) fail(dlerror());
    return function;
}

int main(int count, char **words) {
    void *library = dlopen(words[1], RTLD_LAZY), *args[MOST_TENSORS], *consts[MOST_TENSORS];
    void (*prepare)(void **, void *) = find(library, words[2], "prepare");
    void (*run)(void **, void *, void *, void *) = find(library, words[2], "run");
    threaded = count > 3 && atoi(words[3]);
    void *packed = allocate(number(), 64, -1), *workspace = allocate(number(), 64, -1);
    for (int64_t tensors = number(), t = 0, constants = 0; t < tensors; t++) {
        int64_t role = number(), is_table = number(), blocks = number(), size = number(), alignment = number();
        void **table = malloc(blocks * sizeof *table);
        for (int64_t block = 0; block < blocks; block++) table[block] = allocate(size, alignment, role);
        args[t] = is_table ? table : table[0];
        if (role == CONSTANT) consts[constants++] = args[t];
    }
    prepare(consts, packed);
    run(args, packed, workspace, parallel_for);
    for (buffer *b = first; b; b = b->next) {
        for (int i = 0; i < CANARY; i++)
            if (b->start[b->size + i] != 0x5a) fail("it wrote past the end of a buffer");
        if (b->original && memcmp(b->original, b->start, b->size)) fail("it changed an input");
        if (b->role == OUTPUT) fwrite(b->start, 1, b->size, stdout);
    }
    fflush(stdout);
    _Exit(0);
}

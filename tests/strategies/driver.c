/* driver LIBRARY SYMBOL: runs one kernel on each set of tensors in standard input, and prints a byte and its outputs.

   Every buffer is an allocation of its own and of its exact size, so that AddressSanitizer sees any stray access.
   Without it, each lies between canaries, and all but the blocks of a table have a guard page in place of one. Calls
   take turns in which end that is, and in whether they use threads. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
enum { CANARY = 0 };
#else
enum { CANARY = 256 };
#endif
enum { INPUT, CONSTANT, OUTPUT, MOST_TENSORS = 256, JUNK = 0xff, UNTOUCHED = 0x5a, PAGE = 4096 };

typedef struct buffer {
    unsigned char *memory, *start, *original;
    int64_t before, size, after, mapped, role; /* bytes of canary, data and canary, and of its pages if it has any */
    struct buffer *next;
} buffer;
typedef void (*task_function)(void *, int64_t);
typedef struct { task_function task; void *closure; int64_t number; pthread_t thread; } job;

static buffer *first, **last = &first;
static int calls;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    _Exit(1);
}

static int64_t number(void) {
    int64_t value;
    if (fread(&value, 8, 1, stdin) != 1) fail("short input");
    return value;
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
    unsigned char *at = fault->si_addr;
    int position = 0;
    for (buffer *b = first; b; b = b->next, position++)
        if (at >= b->memory && at < b->memory + b->mapped) {
            fprintf(stderr, "it went %s of buffer %d (0 is packed, 1 the workspace), to byte %td of %ld\n",
                    at < b->start ? "before the start" : "past the end", position, at - b->start, (long)b->size);
            _Exit(1);
        }
    fail("it touched memory far from any buffer");
}

static void between_guard_pages(buffer *b, int64_t alignment) {
    int64_t room = (b->size + CANARY + PAGE - 1) / PAGE * PAGE;
    b->memory = mmap(0, b->mapped = room + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (b->memory == MAP_FAILED || mprotect(b->memory + PAGE, room, PROT_READ | PROT_WRITE)) fail("out of memory");
    int64_t skew = calls % 3 == 1 && alignment < 64 ? alignment : 0;
    b->before = calls % 3 ? skew : (room - b->size) / alignment * alignment;
    b->after = room - b->before - b->size;
    b->start = b->memory + PAGE + b->before;
}

static void *allocate(int64_t size, int64_t alignment, int64_t role, int is_block) {
    buffer *b = *last = calloc(1, sizeof *b);
    last = &b->next;
    *b = (buffer){.before = CANARY && alignment < 64 ? alignment : 0, .size = size, .after = CANARY, .role = role};
    if (CANARY && !is_block) between_guard_pages(b, alignment);
    else if (posix_memalign((void **)&b->memory, 64, b->before + size + b->after)) fail("out of memory");
    else b->start = b->memory + b->before;
    memset(b->start - b->before, UNTOUCHED, b->before + size + b->after);
    memset(b->start, JUNK, size);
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
        if (calls % 2 == 0) do_job(&jobs[t]);
        else if (pthread_create(&jobs[t].thread, 0, do_job, &jobs[t])) fail("no thread");
    }
    for (int64_t t = 0; calls % 2 && t < tasks; t++) pthread_join(jobs[t].thread, 0);
    free(jobs);
}

static void *find(void *library, const char *symbol, const char *suffix) {
    char name[512];
    snprintf(name, sizeof name, "%s_%s", symbol, suffix);
    void *function = library ? dlsym(library, name) : 0;
    if (!function) fail(dlerror());
    return function;
}

static void report(void) {
    for (buffer *b = first; b; b = b->next) {
        for (int64_t i = 1; i <= b->before; i++)
            if (b->start[-i] != UNTOUCHED) fail("it wrote before the start of a buffer");
        for (int64_t i = 0; i < b->after; i++)
            if (b->start[b->size + i] != UNTOUCHED) fail("it wrote past the end of a buffer");
        if (b->original && memcmp(b->original, b->start, b->size)) fail("it changed an input");
    }
    putchar(0);
    for (buffer *b = first; b; b = b->next) {
        if (b->role == OUTPUT) fwrite(b->start, 1, b->size, stdout);
        if (b->mapped) munmap(b->memory, b->mapped);
        else free(b->memory);
    }
    first = 0, last = &first;
    fflush(stdout);
}

int main(int count, char **words) {
    void *library = dlopen(words[1], RTLD_LAZY), *args[MOST_TENSORS], *consts[MOST_TENSORS];
    void (*prepare)(void **, void *) = find(library, words[2], "prepare");
    void (*run)(void **, void *, void *, void *) = find(library, words[2], "run");
    if (CANARY) sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    for (; ungetc(getchar(), stdin) != EOF; calls++) {
        void *packed = allocate(number(), 64, -1, 0), *workspace = allocate(number(), 64, -1, 0);
        for (int64_t tensors = number(), t = 0, constants = 0; t < tensors; t++) {
            int64_t role = number(), is_table = number(), blocks = number(), size = number(), alignment = number();
            void **table = malloc(blocks * sizeof *table);
            for (int64_t block = 0; block < blocks; block++) table[block] = allocate(size, alignment, role, is_table);
            args[t] = is_table ? table : table[0];
            if (role == CONSTANT) consts[constants++] = args[t];
        }
        prepare(consts, packed);
        run(args, packed, workspace, parallel_for);
        report();
    }
    _Exit(0);
}

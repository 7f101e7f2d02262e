/* The thread pool.

   Each worker has a mailbox. A caller reserves workers, posts one share of the tasks to each, runs the first share
   itself, and then takes back any share that has not been started. So it never waits for a worker that is asleep or
   has no core, and when the pool is quiet a task meets the same thread, and its warm cache, on every call.

   The C library is declared by hand, so that this file builds on a machine that has no system headers. */
#include "tilewright_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef __SIZE_TYPE__ usize;
typedef struct { long seconds, nanoseconds; } timespan;
typedef struct { unsigned long words[16]; } opaque; /* room for a sem_t, sigset_t, pthread_attr_t or cpu_set_t */

int clock_gettime(int, timespan *), nanosleep(const timespan *, timespan *), sched_yield(void);
int pthread_attr_init(opaque *), pthread_attr_setstacksize(opaque *, usize), pthread_attr_destroy(opaque *);
int pthread_create(void **, const opaque *, void *(*)(void *), void *), pthread_detach(void *);
int sigfillset(opaque *), pthread_sigmask(int, const opaque *, opaque *);
char *getenv(const char *);
long strtol(const char *, char **, int), sysconf(int);

#ifdef __APPLE__
enum { MONOTONIC = 8, SET_MASK = 3, ONLINE_CORES = 58 };
int pthread_atfork(void (*)(void), void (*)(void), void (*)(void));
void *dispatch_semaphore_create(long);
long dispatch_semaphore_signal(void *), dispatch_semaphore_wait(void *, unsigned long long);
#else
enum { MONOTONIC = 1, SET_MASK = 2, ONLINE_CORES = 84 };
/* glibc's shared library has only the first of these, and musl only the second. */
__attribute__((weak)) int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
__attribute__((weak)) int pthread_atfork(void (*)(void), void (*)(void), void (*)(void));
int sem_init(opaque *, int, unsigned), sem_post(opaque *), sem_wait(opaque *);
int sched_getcpu(void), sched_getaffinity(int, usize, opaque *), sched_setaffinity(int, usize, const opaque *);
int open(const char *, int, ...), close(int), getpid(void);
long read(int, void *, usize);
char *strstr(const char *, const char *);
#endif

#pragma GCC visibility pop

enum {
    MAX_THREADS = 512,
    STACK_BYTES = 8 << 20,
    SPIN_NS = 150000,   /* how long a thread with nothing to do keeps its core */
    YIELD_NS = 3000000, /* how long a caller waits for a running share before it starts to nap */
    SPINS_PER_LOOK = 32 /* at the clock */
};
enum { IDLE, POSTED, RUNNING };

typedef struct {
    void (*task)(void *, tw_int64);
    void *closure;
    tw_int64 first, step, tasks;
} share;

typedef struct {
    /* The worker spins on this cache line. */
    __attribute__((aligned(128))) int state;
    int asleep, caller_core;
    share work;
    /* Only callers touch this one. */
    __attribute__((aligned(128))) int reserved;
    int started;
    opaque alarm;
} worker;

static worker workers[MAX_THREADS - 1];
static int thread_limit, watching_forks;

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define SWAP(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)
#define RELEASE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* What differs between systems. */

#ifdef __APPLE__

static void alarm_init(opaque *alarm) { alarm->words[0] = (unsigned long)dispatch_semaphore_create(0); }
static void alarm_ring(opaque *alarm) { dispatch_semaphore_signal((void *)alarm->words[0]); }
static void alarm_wait(opaque *alarm, int core) {
    (void)core;
    dispatch_semaphore_wait((void *)alarm->words[0], ~0ULL);
}
static void after_fork(void (*handler)(void)) { pthread_atfork(0, 0, handler); }
static int current_core(void) { return -1; }
static void leave_core(int core) { (void)core; }
static long allowed_cores(void) { return sysconf(ONLINE_CORES); }

#else

#ifndef TW_CGROUP_ROOT
#define TW_CGROUP_ROOT "/sys/fs/cgroup"
#endif
#ifndef TW_CGROUP_LIST
#define TW_CGROUP_LIST "/proc/self/cgroup"
#endif

static void after_fork(void (*handler)(void)) {
    if (__register_atfork) __register_atfork(0, 0, handler, 0);
    else if (pthread_atfork) pthread_atfork(0, 0, handler);
}

static int current_core(void) { return sched_getcpu(); }

/* Forbid this thread to run on `core`, unless it has no other. */
static int avoid_core(int core, opaque *before, opaque *during) {
    if (core < 0 || core >= 1024 || sched_getaffinity(0, sizeof *before, before)) return 0;
    *during = *before;
    during->words[core / 64] &= ~(1UL << core % 64);
    return !sched_setaffinity(0, sizeof *during, during);
}

static int has_affinity(int thread, const opaque *mask) {
    opaque present;
    if (sched_getaffinity(thread, sizeof present, &present)) return 0;
    for (int i = 0; i < 16; i++)
        if (present.words[i] != mask->words[i]) return 0;
    return 1;
}

/* Undo `avoid_core`, unless someone has since moved this thread, or the whole process to just these cores. */
static void stop_avoiding(const opaque *before, const opaque *during) {
    if (has_affinity(0, during) && !has_affinity(getpid(), during)) sched_setaffinity(0, sizeof *before, before);
}

static void leave_core(int core) {
    opaque before, during;
    if (avoid_core(core, &before, &during)) stop_avoiding(&before, &during);
}

static void alarm_init(opaque *alarm) { sem_init(alarm, 0, 0); }
static void alarm_ring(opaque *alarm) { sem_post(alarm); }

/* Linux likes to wake a thread on its waker's core, above all in a virtual machine. So that core is barred. */
static void alarm_wait(opaque *alarm, int core) {
    opaque before, during;
    int avoiding = avoid_core(core, &before, &during);
    while (sem_wait(alarm)) {}
    if (avoiding) stop_avoiding(&before, &during);
}

enum { TEXT_BYTES = 4096, READ_ONLY_CLOSE_ON_EXEC = 02000000 };

static void read_text(const char *path, char *text) {
    int file = open(path, READ_ONLY_CLOSE_ON_EXEC);
    long length = file < 0 ? 0 : read(file, text, TEXT_BYTES - 1);
    text[length > 0 ? length : 0] = 0;
    if (file >= 0) close(file);
}

/* Write `line`, up to its newline, at `end`, and return the new end. */
static char *append(char *end, const char *line) {
    while (*line && *line != '\n') *end++ = *line++;
    *end = 0;
    return end;
}

/* `cores`, or fewer if the cgroup `group` under `root`, or one above it, has a smaller quota. */
static long within_quota(long cores, const char *root, const char *group) {
    char path[2 * TEXT_BYTES], text[TEXT_BYTES], *rest;
    char *top = append(path, root), *end = append(top, group);
    for (;;) {
        append(end, "/cpu.max");
        read_text(path, text);
        long quota = strtol(text, &rest, 10), period = strtol(rest, 0, 10);
        if (!text[0]) {
            append(end, "/cpu.cfs_quota_us");
            read_text(path, text);
            quota = strtol(text, 0, 10);
            append(end, "/cpu.cfs_period_us");
            read_text(path, text);
            period = strtol(text, 0, 10);
        }
        if (quota > 0 && period > 0 && (quota + period - 1) / period < cores) cores = (quota + period - 1) / period;
        if (end == top) return cores;
        while (--end > top && *end != '/') {}
    }
}

static long allowed_cores(void) {
    opaque allowed;
    long cores = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) cores = sysconf(ONLINE_CORES);
    else for (int core = 0; core < 1024; core++) cores += allowed.words[core / 64] >> core % 64 & 1;

    char groups[TEXT_BYTES];
    read_text(TW_CGROUP_LIST, groups);
    const char *unified = strstr(groups, "0::/"), *legacy = strstr(groups, ":cpu,");
    if (!legacy) legacy = strstr(groups, ":cpu:");
    if (!legacy) legacy = strstr(groups, ",cpu:");
    if (legacy && (legacy = strstr(legacy, ":/"))) cores = within_quota(cores, TW_CGROUP_ROOT "/cpu", legacy + 1);
    return unified ? within_quota(cores, TW_CGROUP_ROOT, unified + 3) : cores;
}

#endif

static void relax(void) {
#if defined __x86_64__
    __asm__ volatile("pause");
#elif defined __aarch64__
    __asm__ volatile("isb");
#endif
}

static tw_int64 now_ns(void) {
    timespan time;
    clock_gettime(MONOTONIC, &time);
    return (tw_int64)time.seconds * 1000000000 + time.nanoseconds;
}

/* Workers. */

static void run_share(share work) {
    for (tw_int64 t = work.first; t < work.tasks; t += work.step) work.task(work.closure, t);
}

/* The worker and the caller race for a posted share. */
static int take_share(worker *w, int next_state) {
    int expected = POSTED;
    return LOAD(w->state) == POSTED &&
           __atomic_compare_exchange_n(&w->state, &expected, next_state, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void keep_off_callers_core(worker *w) {
    int core = LOAD(w->caller_core);
    if (core == current_core()) leave_core(core);
}

static int spin_for_share(worker *w) {
    tw_int64 deadline = now_ns() + SPIN_NS;
    do {
        for (int i = 0; i < SPINS_PER_LOOK; i++) {
            if (take_share(w, RUNNING)) return 1;
            relax();
        }
    } while (now_ns() < deadline);
    return 0;
}

static void *serve(void *argument) {
    worker *w = (worker *)argument;
    for (;;) {
        keep_off_callers_core(w);
        if (spin_for_share(w)) {
            keep_off_callers_core(w);
            run_share(w->work);
            RELEASE(w->state, IDLE);
            continue;
        }
        /* Whoever clears `asleep` settles it: a caller that does so rings the alarm exactly once. */
        SWAP(w->asleep, 1);
        if (LOAD(w->state) != POSTED || !SWAP(w->asleep, 0)) alarm_wait(&w->alarm, LOAD(w->caller_core));
    }
    return 0;
}

/* If the system has no thread to give, callers simply take this worker's shares back. */
static void start(worker *w) {
    opaque attributes, every_signal, mask;
    void *thread;
    w->started = 1;
    alarm_init(&w->alarm);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&every_signal); /* signals are for the host's own threads */
    pthread_sigmask(SET_MASK, &every_signal, &mask);
    if (!pthread_create(&thread, &attributes, serve, w)) pthread_detach(thread);
    pthread_sigmask(SET_MASK, &mask, 0);
    pthread_attr_destroy(&attributes);
    sched_yield(); /* a thread born on this core needs a moment in which to leave it */
}

/* Callers. */

static void forget_workers(void) {
    for (worker *w = workers; w < workers + thread_limit - 1; w++) w->state = w->asleep = w->reserved = w->started = 0;
    thread_limit = 0;
}

int tw_pool_threads(void) {
    int known = LOAD(thread_limit);
    if (known) return known;
    if (!LOAD(watching_forks)) after_fork(forget_workers); /* twice, in a race, does no harm */
    RELEASE(watching_forks, 1);
    const char *setting = getenv("TILEWRIGHT_THREADS");
    long count = setting ? strtol(setting, 0, 10) : 0;
    if (count < 1) count = allowed_cores();
    int limit = count < 1 ? 1 : count < MAX_THREADS ? (int)count : (int)MAX_THREADS;
    __atomic_compare_exchange_n(&thread_limit, &known, limit, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return LOAD(thread_limit);
}

static void post(worker *w, share work, int core) {
    RELEASE(w->caller_core, core);
    if (!w->started) start(w);
    w->work = work;
    SWAP(w->state, POSTED);
    if (LOAD(w->asleep) && SWAP(w->asleep, 0)) alarm_ring(&w->alarm);
}

static void await_share(worker *w) {
    const timespan nap = {0, 20000};
    for (tw_int64 since = 0;;) {
        for (int i = 0; i < SPINS_PER_LOOK; i++) {
            if (LOAD(w->state) == IDLE) return;
            relax();
        }
        tw_int64 now = now_ns();
        if (!since) since = now;
        if (now - since > YIELD_NS) nanosleep(&nap, 0);
        else if (now - since > SPIN_NS) sched_yield();
    }
}

void tw_pool_run(void (*task)(void *, tw_int64), void *closure, tw_int64 tasks) {
    worker *team[MAX_THREADS - 1];
    int helpers = 0, limit = tw_pool_threads(), core = current_core();
    for (worker *w = workers; w < workers + limit - 1 && helpers < tasks - 1; w++)
        if (!SWAP(w->reserved, 1)) team[helpers++] = w;

    share work = {task, closure, 0, helpers + 1, tasks};
    for (int i = 0; i < helpers; i++) {
        work.first = i + 1;
        post(team[i], work, core);
    }
    work.first = 0;
    run_share(work);
    for (int i = helpers - 1; i >= 0; i--)
        if (take_share(team[i], IDLE)) run_share(team[i]->work);
    for (int i = 0; i < helpers; i++) {
        await_share(team[i]);
        RELEASE(team[i]->reserved, 0);
    }
}

#ifdef __cplusplus
}
#endif

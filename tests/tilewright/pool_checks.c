/* Checks of the thread pool, chosen by the first argument. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tilewright_runtime.h"

enum { MOST = 9 };

static void count(void *counts, int64_t t) { ((int *)counts)[t]++; }

static void count_nested(void *counts, int64_t t) {
    int inner[2] = {0};
    tw_pool_run(count, inner, 2);
    ((int *)counts)[t] += inner[0] * inner[1];
}

/* Pauses of about the spinning time make calls meet workers that are spinning, dozing off and asleep. */
static void *each_task_runs_once(void *unused) {
    for (int round = 0; round < 10000; round++) {
        int counts[MOST] = {0}, tasks = round % MOST;
        tw_pool_run(round % 7 ? count : count_nested, counts, tasks);
        for (int t = 0; t < MOST; t++) assert(counts[t] == (t < tasks));
        if (round % 50 == 0) usleep(round % 300);
    }
    return unused;
}

typedef struct {
    int arrived;
    pthread_t threads[MOST];
} meeting;

/* Ends only if every task has a thread of its own. */
static void meet(void *closure, int64_t t) {
    meeting *m = closure;
    m->threads[t] = pthread_self();
    __atomic_add_fetch(&m->arrived, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&m->arrived, __ATOMIC_SEQ_CST) < tw_pool_threads()) usleep(50);
}

static void tasks_keep_their_threads(void) {
    meeting first = {0};
    tw_pool_run(meet, &first, tw_pool_threads());
    assert(pthread_equal(first.threads[0], pthread_self()));
    for (int round = 0; round < 20; round++) {
        meeting next = {0};
        usleep(round * 50);
        tw_pool_run(meet, &next, tw_pool_threads());
        assert(!memcmp(first.threads, next.threads, sizeof next.threads));
    }
}

static void callers_at_once(void) {
    pthread_t callers[4];
    for (int i = 0; i < 4; i++) pthread_create(&callers[i], 0, each_task_runs_once, 0);
    for (int i = 0; i < 4; i++) pthread_join(callers[i], 0);
}

static void fork_while_busy(void) {
    pthread_t other;
    tasks_keep_their_threads();
    pthread_create(&other, 0, each_task_runs_once, 0);
    for (int i = 0, status; i < 5; i++) {
        if (!fork()) {
            alarm(30);
            tasks_keep_their_threads();
            _exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    }
    pthread_join(other, 0);
}

static void idle_workers_sleep(void) {
    tasks_keep_their_threads();
    usleep(50000);
    clock_t before = clock();
    usleep(100000);
    assert(clock() - before < CLOCKS_PER_SEC / 100);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    alarm(60);
    if (!strcmp(argv[1], "once")) each_task_runs_once(0);
    else if (!strcmp(argv[1], "threads")) tasks_keep_their_threads();
    else if (!strcmp(argv[1], "callers")) callers_at_once();
    else if (!strcmp(argv[1], "fork")) fork_while_busy();
    else if (!strcmp(argv[1], "idle")) idle_workers_sleep();
    else assert(!strcmp(argv[1], "size"));
    printf("%d\n", tw_pool_threads());
}

/* A stand-in for libcuda, so that cuda-bindings and the launcher run unchanged. Memory is the host's, and a module's
 * image is the path of a library that was built under fibers.h. It refuses what the driver's manual says is refused. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS, INVALID_VALUE, INVALID_CONTEXT = 201, NOT_FOUND = 500, LAUNCH_FAILED = 719, CAPTURE_UNSUPPORTED = 900 };
enum { RELAXED = 2, MAX_DYNAMIC_SHARED = 8, STATIC_SHARED = 48 << 10, MOST_SHARED = 227 << 10 };

typedef struct { int (*run)(unsigned blocks, unsigned threads, unsigned shared, void **parameters); int parameters, shared; } function;
typedef struct launch { function *called; unsigned blocks, threads, shared; long values[64]; struct launch *next; } launch;

static __thread int depth, thread_mode;
static struct { void *stream; int mode; launch *first, **end; } capture;
void *last_stream;
int allocations, graph_launches, version = 13000;

#define IN_CONTEXT(...) { if (!depth) return INVALID_CONTEXT; __VA_ARGS__; return SUCCESS; }
#define UNLESS_CAPTURING(...) IN_CONTEXT(if (capture.stream && capture.mode != RELAXED && thread_mode != RELAXED) return CAPTURE_UNSUPPORTED; __VA_ARGS__)

static int run(launch *each) {
    void *places[64];
    for (int n = 0; n < 64; n++) places[n] = &each->values[n];
    return each->called->run(each->blocks, each->threads, each->shared, places) ? SUCCESS : LAUNCH_FAILED;
}

int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), strcmp(name, "cuGetProcAddress") ? name : "cuGetProcAddress_v2");
    if (status) *status = !*found;
    return *found ? SUCCESS : NOT_FOUND;
}
int cuInit(int flags) { return SUCCESS; }
int cuDriverGetVersion(int *found) { return *found = version, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return *device = SUCCESS; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Fibers (a stand-in on the CPU)"), SUCCESS; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int values[128] = {[1] = 1024, [8] = STATIC_SHARED, [10] = 32, [16] = 2, [38] = 1 << 16, [39] = 2048, [75] = 9,
                                    [81] = 228 << 10, [82] = 1 << 16, [97] = MOST_SHARED};
    return *value = values[attribute], SUCCESS;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &allocations, SUCCESS; }
int cuCtxPushCurrent(void *context) { return context == &allocations ? depth++, SUCCESS : INVALID_CONTEXT; }
int cuCtxPopCurrent(void **context) IN_CONTEXT(depth--)
int cuCtxSynchronize(void) IN_CONTEXT(if (capture.stream) return CAPTURE_UNSUPPORTED)
int cuStreamCreate(void **stream, unsigned flags) IN_CONTEXT(*stream = malloc(1))
int cuStreamDestroy(void *stream) IN_CONTEXT(free(stream))
int cuStreamSynchronize(void *stream) IN_CONTEXT(if (capture.stream && stream == capture.stream) return CAPTURE_UNSUPPORTED)
int cuMemAlloc(void **memory, size_t size) UNLESS_CAPTURING(allocations++; *memory = aligned_alloc(256, (size + 255) & -256))
int cuMemFree(void *memory) UNLESS_CAPTURING(allocations--; free(memory))
int cuMemcpyHtoDAsync(void *to, const void *from, size_t size, void *stream) IN_CONTEXT(memcpy(to, from, size))
int cuMemcpyDtoHAsync(void *to, const void *from, size_t size, void *stream) IN_CONTEXT(memcpy(to, from, size))
int cuModuleLoadData(void **module, const char *image) IN_CONTEXT(if (!(*module = dlopen(image, RTLD_NOW))) return NOT_FOUND)
int cuModuleUnload(void *module) IN_CONTEXT()
int cuModuleGetFunction(function **found, void *module, const char *name) {
    char wrapper[256] = "launch_", count[256] = "parameters_";
    void *symbol = dlsym(module, strcat(wrapper, name));
    IN_CONTEXT(if (!symbol) return NOT_FOUND; *(*found = malloc(sizeof **found)) = (function){symbol, *(int *)dlsym(module, strcat(count, name)), STATIC_SHARED})
}
int cuFuncGetAttribute(int *value, int attribute, function *found) IN_CONTEXT(*value = attribute == 0 ? 1024 : 0)
int cuFuncSetAttribute(function *found, int attribute, int value)
    IN_CONTEXT(if (attribute != MAX_DYNAMIC_SHARED || value > MOST_SHARED) return INVALID_VALUE; found->shared = value)
int cuLaunchKernel(
    function *called, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz, unsigned shared,
    void *stream, long **parameters, void **extra) {
    if (!depth) return INVALID_CONTEXT;
    if (!blocks || gy * gz * by * bz != 1 || extra || shared > called->shared) return INVALID_VALUE;
    launch made = {called, blocks, threads, shared};
    for (int n = 0; n < called->parameters; n++) made.values[n] = *parameters[n];
    last_stream = stream;
    if (!capture.stream || stream != capture.stream) return run(&made);
    *(*capture.end = malloc(sizeof made)) = made;
    capture.end = &(*capture.end)->next;
    return SUCCESS;
}

/* A graph is a place that holds its first launch. */
int cuThreadExchangeStreamCaptureMode(int *mode) { int old = thread_mode; return thread_mode = *mode, *mode = old, SUCCESS; }
int cuStreamBeginCapture(void *stream, int mode)
    IN_CONTEXT(if (!stream || capture.stream) return CAPTURE_UNSUPPORTED; capture.stream = stream, capture.mode = mode, capture.first = 0, capture.end = &capture.first)
int cuStreamEndCapture(void *stream, launch ***graph)
    IN_CONTEXT(if (stream != capture.stream) return INVALID_VALUE; capture.stream = 0; *(*graph = malloc(sizeof(void *))) = capture.first)
int cuGraphInstantiateWithFlags(launch ***ready, launch **graph, long flags) IN_CONTEXT(*(*ready = malloc(sizeof(void *))) = *graph)
int cuGraphUpload(void *ready, void *stream) IN_CONTEXT()
int cuGraphLaunch(launch **ready, void *stream) IN_CONTEXT(graph_launches++; for (launch *each = *ready; each; each = each->next) if (run(each)) return LAUNCH_FAILED)
int cuGraphDestroy(void *graph) IN_CONTEXT(free(graph))
int cuGraphExecDestroy(void *ready) IN_CONTEXT(free(ready))

int cuEventCreate(void **event, unsigned flags) IN_CONTEXT(*event = malloc(sizeof(struct timespec)))
int cuEventDestroy(void *event) IN_CONTEXT(free(event))
int cuEventRecord(struct timespec *event, void *stream) IN_CONTEXT(clock_gettime(CLOCK_MONOTONIC, event))
int cuEventSynchronize(void *event) IN_CONTEXT()
int cuEventElapsedTime(float *milliseconds, struct timespec *a, struct timespec *b)
    IN_CONTEXT(*milliseconds = (b->tv_sec - a->tv_sec) * 1e3 + (b->tv_nsec - a->tv_nsec) / 1e6)

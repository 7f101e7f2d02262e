/* A stand-in for libcuda, so that cuda-bindings and the launcher run unchanged. Memory is the host's, and a module's
 * image is the path of a library that was built under fibers.h. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS, INVALID_CONTEXT = 201, NOT_FOUND = 500, LAUNCH_FAILED = 719 };
typedef int (*function)(unsigned blocks, unsigned threads, void **parameters);

static __thread int depth;
void *last_stream;
int allocations;

#define IN_CONTEXT(...) { if (!depth) return INVALID_CONTEXT; __VA_ARGS__; return SUCCESS; }

int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    return *found ? SUCCESS : NOT_FOUND;
}
int cuInit(int flags) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return *device = SUCCESS; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Fibers"), SUCCESS; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int values[128] = {
        [1] = 1024, [8] = 48 << 10, [10] = 32, [16] = 2, [38] = 1 << 16, [39] = 2048, [75] = 9, [81] = 228 << 10, [82] = 1 << 16};
    return *value = values[attribute], SUCCESS;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &allocations, SUCCESS; }
int cuCtxPushCurrent(void *context) { return context == &allocations ? depth++, SUCCESS : INVALID_CONTEXT; }
int cuCtxPopCurrent(void **context) IN_CONTEXT(depth--)
int cuCtxSynchronize(void) IN_CONTEXT()
int cuStreamSynchronize(void *stream) IN_CONTEXT()
int cuMemAlloc(void **memory, size_t size) IN_CONTEXT(allocations++; *memory = aligned_alloc(256, (size + 255) & -256))
int cuMemFree(void *memory) IN_CONTEXT(allocations--; free(memory))
int cuMemcpyHtoDAsync(void *to, const void *from, size_t size, void *stream) IN_CONTEXT(memcpy(to, from, size))
int cuMemcpyDtoHAsync(void *to, const void *from, size_t size, void *stream) IN_CONTEXT(memcpy(to, from, size))
int cuModuleLoadData(void **module, const char *image) IN_CONTEXT(if (!(*module = dlopen(image, RTLD_NOW))) return NOT_FOUND)
int cuModuleUnload(void *module) IN_CONTEXT()
int cuModuleGetFunction(void **found, void *module, const char *name) {
    char wrapper[256] = "launch_";
    IN_CONTEXT(if (!(*found = dlsym(module, strcat(wrapper, name)))) return NOT_FOUND)
}
int cuFuncGetAttribute(int *value, int attribute, void *found) IN_CONTEXT(*value = attribute == 0 ? 1024 : 0)
int cuLaunchKernel(
    function launch, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz, unsigned shared,
    void *stream, void **parameters, void **extra)
    IN_CONTEXT(last_stream = stream; if (gy * gz * by * bz != 1 || extra || !launch(blocks, threads, parameters)) return LAUNCH_FAILED)
int cuEventCreate(void **event, unsigned flags) IN_CONTEXT(*event = malloc(sizeof(struct timespec)))
int cuEventDestroy(void *event) IN_CONTEXT(free(event))
int cuEventRecord(struct timespec *event, void *stream) IN_CONTEXT(clock_gettime(CLOCK_MONOTONIC, event))
int cuEventSynchronize(void *event) IN_CONTEXT()
int cuEventElapsedTime(float *milliseconds, struct timespec *a, struct timespec *b)
    IN_CONTEXT(*milliseconds = (b->tv_sec - a->tv_sec) * 1e3 + (b->tv_nsec - a->tv_nsec) / 1e6)

/* A stand-in for libamdhip64, so that hip-python and the launcher run unchanged. It works as driver.c does. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS, INVALID_VALUE, BUFFER_POINTER = 1, BUFFER_SIZE = 2, LAUNCH_FAILED = 719 };
typedef struct { int (*run)(unsigned blocks, unsigned threads, unsigned shared, void **parameters); int parameters; } function;

char properties[4096]; /* the test fills these in, through hip-python's own structure */
int properties_size;

#define DONE(...) { __VA_ARGS__; return SUCCESS; }
int hipGetDeviceCount(int *count) DONE(*count = 1)
int hipGetDevice(int *device) DONE(*device = 0)
int hipGetDevicePropertiesR0600(void *found, int device) DONE(memcpy(found, properties, properties_size))
int hipDeviceSynchronize(void) DONE()
int hipMalloc(void **memory, size_t size) DONE(*memory = aligned_alloc(256, (size + 255) & -256))
int hipFree(void *memory) DONE(free(memory))
int hipMemcpy(void *to, const void *from, size_t size, int kind) DONE(memcpy(to, from, size))
int hipModuleLoadData(void **module, const char *image) DONE(if (!(*module = dlopen(image, RTLD_NOW))) return INVALID_VALUE)
int hipModuleUnload(void *module) DONE()
int hipModuleGetFunction(function **found, void *module, const char *name) {
    char wrapper[256] = "launch_", count[256] = "parameters_";
    DONE(*(*found = malloc(sizeof **found)) = (function){dlsym(module, strcat(wrapper, name)), *(int *)dlsym(module, strcat(count, name))})
}
int hipFuncGetAttribute(int *value, int attribute, function *found) DONE(*value = attribute == 0 ? 1024 : 0)
int hipModuleLaunchKernel(
    function *called, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz, unsigned shared,
    void *stream, void **parameters, void **extra) {
    if (parameters || (long)extra[0] != BUFFER_POINTER || (long)extra[2] != BUFFER_SIZE) return INVALID_VALUE;
    if (*(size_t *)extra[3] != 8 * called->parameters) return INVALID_VALUE;
    void *places[64];
    for (int n = 0; n < called->parameters; n++) places[n] = (long *)extra[1] + n;
    return called->run(blocks, threads, shared, places) ? SUCCESS : LAUNCH_FAILED;
}
int hipEventCreate(void **event) DONE(*event = malloc(sizeof(struct timespec)))
int hipEventDestroy(void *event) DONE(free(event))
int hipEventRecord(struct timespec *event, void *stream) DONE(clock_gettime(CLOCK_MONOTONIC, event))
int hipEventSynchronize(void *event) DONE()
int hipEventElapsedTime(float *milliseconds, struct timespec *a, struct timespec *b)
    DONE(*milliseconds = (b->tv_sec - a->tv_sec) * 1e3 + (b->tv_nsec - a->tv_nsec) / 1e6)

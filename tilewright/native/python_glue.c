/* What Python's loader needs beside the pool. C programs do not use this file.

   Bundles carry it compiled, so its functions and structures are part of the bundle format: add, never change.
   It links against none of Python, NumPy and PyTorch. The loader hands over the few functions that it calls. */
#include "tilewright_runtime.h"

typedef tw_int64 word;
typedef struct object object;
typedef void (*prepare_function)(void *const *consts, void *packed);
typedef void (*run_function)(void *const *args, const void *packed, void *workspace, void *parallel_for);

/* What follows the object header in a NumPy array: part of NumPy's ABI. */
typedef struct {
    char *data;
    int rank;
    word *shape, *strides;
    object *base, *dtype;
    int flags;
} array;
enum { CONTIGUOUS = 0x1, WRITEABLE = 0x400, WARN_ON_WRITE = -0x7fffffff - 1, EQUAL = 2 };

/* DLPack's DLTensor. */
typedef struct {
    char *data;
    int device_type, device_id, rank;
    unsigned dtype;
    word *shape, *strides, byte_offset;
} tensor;
enum { CPU = 1 };

/* Filled in by the loader. */
void *tw_chosen_pool;
struct {
    word header_bytes; /* of an object; its type comes last */
    object *array_type, *tuple_type, *yes, *no;
    word (*tuple_size)(object *);
    object *(*tuple_item)(object *, word);
    int (*compare)(object *, object *, int);
    void *(*as_pointer)(object *);
    object *(*from_bool)(long);
    object *(*attribute)(object *, object *);
    object *(*call_method)(object *name, object *const *self, word count, object *keywords);
    void (*release)(object *);
    void (*clear_error)(void);
    void *(*release_gil)(void);
    void (*take_gil)(void *);
} tw_python;
struct {
    int (*describe)(object *, tensor *);
    object *is_neg, *requires_grad; /* names */
    object *tensor_type, *parameter_type;
} tw_torch; /* null until the loader has met a tensor */

enum { INPUT, CONSTANT, OUTPUT };

typedef struct {
    char *bound;   /* if the caller does not pass it */
    object *dtype; /* null if no array will do as it is */
    word dlpack_dtype, role, bytes, alignment, rank;
    const word *shape;
} argument;

typedef struct {
    run_function run;
    prepare_function prepare; /* null if `packed` is ready; otherwise each call packs behind its workspace */
    char *packed;
    word workspace_bytes, given_inputs, outputs, count;
    argument arguments[];
} plan;

static object *type_of(object *value) { return ((object **)((char *)value + tw_python.header_bytes))[-1]; }
static array *fields_of(object *value) { return (array *)((char *)value + tw_python.header_bytes); }

static int is_false(object *answer) {
    if (answer) tw_python.release(answer);
    else tw_python.clear_error();
    return answer == tw_python.no;
}

static char *tensor_data(object *value, const argument *wanted) {
    tensor given;
    if (tw_torch.describe(value, &given)) {
        tw_python.clear_error();
        return 0;
    }
    if (!given.data || given.device_type != CPU || given.dtype != wanted->dlpack_dtype || given.rank != wanted->rank)
        return 0;
    for (word axis = given.rank - 1, stride = 1; axis >= 0; stride *= given.shape[axis--]) {
        if (given.shape[axis] != wanted->shape[axis]) return 0;
        if (given.shape[axis] > 1 && given.strides && given.strides[axis] != stride) return 0;
    }
    if (!is_false(tw_python.call_method(tw_torch.is_neg, &value, 1, 0))) return 0;
    if (wanted->role == OUTPUT && !is_false(tw_python.attribute(value, tw_torch.requires_grad))) return 0;
    return given.data + given.byte_offset;
}

static char *array_data(object *value, const argument *wanted) {
    const array *given = fields_of(value);
    if (given->dtype != wanted->dtype && tw_python.compare(given->dtype, wanted->dtype, EQUAL) != 1) return 0;
    if (given->rank != wanted->rank || !(given->flags & CONTIGUOUS)) return 0;
    if (wanted->role == OUTPUT && (given->flags & (WRITEABLE | WARN_ON_WRITE)) != WRITEABLE) return 0;
    for (int axis = 0; axis < given->rank; axis++)
        if (given->shape[axis] != wanted->shape[axis]) return 0;
    return given->data;
}

/* The address of an array or tensor that the kernel can use as it is, or null. */
static char *usable_data(object *value, const argument *wanted) {
    object *type = type_of(value);
    if (!wanted->dtype) return 0;
    if (type == tw_python.array_type) return array_data(value, wanted);
    return type == tw_torch.tensor_type || type == tw_torch.parameter_type ? tensor_data(value, wanted) : 0;
}

/* call(plan, scratch, inputs, outputs, are_addresses) -> bool

   Runs the kernel if every argument is fit for it. Otherwise it touches nothing, and leaves it to Python to convert
   the arguments or say what is wrong. `inputs` is a tuple; `outputs` is a tuple, or the only output. */
object *tw_python_call(object *self, object *const *given, word given_count) {
    (void)self, (void)given_count;
    const plan *p = (const plan *)fields_of(given[0])->data;
    char *scratch = fields_of(given[1])->data;
    object *inputs = given[2], *outputs = given[3];
    int are_addresses = given[4] == tw_python.yes, is_tuple = type_of(outputs) == tw_python.tuple_type;
    if (tw_python.tuple_size(inputs) != p->given_inputs || (is_tuple ? tw_python.tuple_size(outputs) : 1) != p->outputs)
        return tw_python.from_bool(0);

    void *args[p->count], *consts[p->count];
    word next_input = 0, next_output = 0, next_const = 0;
    for (word i = 0; i < p->count; i++) {
        const argument *wanted = &p->arguments[i];
        char *data = wanted->bound;
        if (!data) {
            object *value = wanted->role != OUTPUT ? tw_python.tuple_item(inputs, next_input++)
                            : is_tuple             ? tw_python.tuple_item(outputs, next_output++)
                                                   : outputs;
            data = are_addresses ? tw_python.as_pointer(value) : usable_data(value, wanted);
            if (!data || (word)data & (wanted->alignment - 1)) return tw_python.from_bool(0);
        }
        for (word j = 0; wanted->role == OUTPUT && wanted->bytes && j < i; j++) {
            word other = (word)args[j], other_bytes = p->arguments[j].bytes;
            if (other_bytes && other < (word)data + wanted->bytes && (word)data < other + other_bytes)
                return tw_python.from_bool(0);
        }
        if (wanted->role == CONSTANT) consts[next_const++] = data;
        args[i] = data;
    }

    char *packed = p->prepare ? scratch + p->workspace_bytes : p->packed;
    void *parallel_for = tw_chosen_pool, *thread = tw_python.release_gil();
    if (p->prepare) p->prepare(consts, packed);
    p->run(args, packed, scratch, parallel_for);
    tw_python.take_gil(thread);
    return tw_python.from_bool(1);
}

void tw_repeat(run_function run, void *const *args, const void *packed, void *workspace, word calls) {
    while (calls-- > 0) run(args, packed, workspace, tw_chosen_pool);
}

/* A `parallel_for` on the host's OpenMP threads. PyTorch's spin between its operators, and would fight a second pool. */
struct {
    void (*parallel)(void (*)(void *), void *, unsigned threads, unsigned flags);
    int (*thread_number)(void), (*thread_count)(void);
} tw_openmp; /* filled in by the loader */

typedef struct {
    void (*task)(void *, word);
    void *closure;
    word tasks;
} loop;

static void run_own_tasks(void *argument) {
    const loop *work = argument;
    for (word t = tw_openmp.thread_number(), step = tw_openmp.thread_count(); t < work->tasks; t += step)
        work->task(work->closure, t);
}

void tw_openmp_run(void (*task)(void *, word), void *closure, word tasks) {
    loop work = {task, closure, tasks};
    if (tasks == 1) task(closure, 0);
    else tw_openmp.parallel(run_own_tasks, &work, 0, 0);
}

#ifdef __x86_64__
/* eax, ebx, ecx and edx of a CPUID leaf. */
void tw_cpuid(unsigned leaf, unsigned subleaf, unsigned *out) {
    __asm__("cpuid" : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3]) : "a"(leaf), "c"(subleaf));
}

/* Which registers the operating system saves. Only if CPUID shows OSXSAVE. */
unsigned tw_saved_registers(void) {
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

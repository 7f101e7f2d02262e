/* What Python's loader needs beside the pool. C programs do not use this file.

   Bundles carry it compiled, so its functions and structures are part of the bundle format: add, never change.
   It links against neither Python nor NumPy. The loader hands over the few functions that it calls. */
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

struct {
    word header_bytes; /* of an object; its type comes last */
    object *array_type, *tuple_type, *yes, *no;
    void *parallel_for;
    word (*tuple_size)(object *);
    object *(*tuple_item)(object *, word);
    int (*compare)(object *, object *, int);
    void *(*as_pointer)(object *);
    object *(*from_bool)(long);
    void *(*release_gil)(void);
    void (*take_gil)(void *);
} tw_python;

enum { INPUT, CONSTANT, OUTPUT };

typedef struct {
    char *bound;   /* if the caller does not pass it */
    object *dtype; /* null if no array will do as it is */
    word role, bytes, alignment, rank;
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

/* The address of an array that the kernel can use as it is, or null. */
static char *usable_data(object *value, const argument *wanted) {
    if (type_of(value) != tw_python.array_type || !wanted->dtype) return 0;
    const array *given = fields_of(value);
    if (given->dtype != wanted->dtype && tw_python.compare(given->dtype, wanted->dtype, EQUAL) != 1) return 0;
    if (given->rank != wanted->rank || !(given->flags & CONTIGUOUS)) return 0;
    if (wanted->role == OUTPUT && (given->flags & (WRITEABLE | WARN_ON_WRITE)) != WRITEABLE) return 0;
    for (int axis = 0; axis < given->rank; axis++)
        if (given->shape[axis] != wanted->shape[axis]) return 0;
    return given->data;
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
    void *parallel_for = tw_python.parallel_for, *thread = tw_python.release_gil();
    if (p->prepare) p->prepare(consts, packed);
    p->run(args, packed, scratch, parallel_for);
    tw_python.take_gil(thread);
    return tw_python.from_bool(1);
}

void tw_repeat(run_function run, void *const *args, const void *packed, void *workspace, word calls) {
    while (calls-- > 0) run(args, packed, workspace, tw_python.parallel_for);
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

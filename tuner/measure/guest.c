/* Makes one call under QEMU. It needs no C library, so no Arm system has to be installed.

   It writes the addresses of the functions that a kernel may import. It then reads regions of memory and a call, makes
   the call, and writes back the regions that are writable. Every number on the pipes has 64 bits. */
typedef long word;

#ifdef __aarch64__
enum { READ = 63, WRITE = 64, MAP = 222, PROTECT = 226, EXIT = 94 };
static word system_call(word number, word a, word b, word c, word d) {
    register word x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                     x3 __asm__("x3") = d, x4 __asm__("x4") = -1, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#else
enum { READ = 0, WRITE = 1, MAP = 9, PROTECT = 10, EXIT = 231 };
static word system_call(word number, word a, word b, word c, word d) {
    register word r10 __asm__("r10") = d, r8 __asm__("r8") = -1, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
}
__attribute__((force_align_arg_pointer)) void _start(void);
#endif

enum { READABLE = 1, WRITABLE = 2, PRIVATE_FIXED_ANONYMOUS = 0x32, DONE = -1 };

static void transfer(word direction, void *data, word size) {
    for (word done; size; data = (char *)data + done, size -= done)
        if ((done = system_call(direction, direction == WRITE, (word)data, size, 0)) <= 0) system_call(EXIT, 1, 0, 0, 0);
}

static word next_word(void) {
    word value;
    transfer(READ, &value, sizeof value);
    return value;
}

void *memset(void *to, int byte, unsigned long size) {
    while (size--) ((char *)to)[size] = byte;
    return to;
}

void *memmove(void *to, const void *from, unsigned long size) {
    if (to < from) for (unsigned long i = 0; i < size; i++) ((char *)to)[i] = ((const char *)from)[i];
    else while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

/* Backwards, so that a kernel which relies on the order of its tasks fails. */
static void run_tasks(void (*task)(void *, word), void *closure, word tasks) {
    while (tasks--) task(closure, tasks);
}

/* The host's libm answers. A float travels in the low half of a double's register, so one signature serves both. */
static double ask(word function, double a, double b, double c) {
    struct { word function; double operands[3]; } question = {function, {a, b, c}};
    transfer(WRITE, &question, sizeof question);
    transfer(READ, &a, sizeof a);
    return a;
}

#define EACH(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)
#define DEFINE(n) static double ask##n(double a, double b, double c) { return ask(n, a, b, c); }
#define LIST(n) ask##n,
EACH(DEFINE)
static void *functions[] = {run_tasks, memset, memmove, EACH(LIST)};

void _start(void) {
    transfer(WRITE, functions, sizeof functions);
    word count = next_word(), call[4];
    struct { word address, size, protection; } regions[count];
    for (word n = 0; n < count; n++) {
        transfer(READ, &regions[n], sizeof regions[n]);
        system_call(MAP, regions[n].address, regions[n].size, READABLE | WRITABLE, PRIVATE_FIXED_ANONYMOUS);
        transfer(READ, (void *)regions[n].address, regions[n].size);
        system_call(PROTECT, regions[n].address, regions[n].size, regions[n].protection, 0);
    }
    transfer(READ, call, sizeof call);
    ((void (*)(word, word, word, void *))call[0])(call[1], call[2], call[3], run_tasks);
    ask(DONE, 0, 0, 0);
    for (word n = 0; n < count; n++)
        if (regions[n].protection == (READABLE | WRITABLE)) transfer(WRITE, (void *)regions[n].address, regions[n].size);
    system_call(EXIT, 0, 0, 0, 0);
}

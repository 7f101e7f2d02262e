/* The program around a kernel. It reads an image of memory, calls the kernel, and writes the count of packets and
 * the image back. The other end is tilewright/hexagon.py. */

typedef unsigned u32;
typedef unsigned long long u64;

void kernel_prepare(const void *const *consts, void *packed);
void kernel_run(void *const *args, const void *packed, void *workspace, void *parallel_for);

enum { READ = 63, WRITE = 64, EXIT = 94, SETITIMER = 103, KILL = 129, SIGACTION = 134, GETPID = 172, MMAP = 222 };
enum { READ_WRITE = 3, FIXED_PRIVATE_ANONYMOUS = 0x32, ITIMER_VIRTUAL = 1, SIGVTALRM = 26 };

static int system_call(int number, u32 a, u32 b, u32 c, u32 d) {
    register u32 r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    register int r4 __asm__("r4") = -1, r5 __asm__("r5") = 0, r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
    return r0;
}

static void transfer(int call, u32 address, u32 size) {
    for (int done; size; address += done, size -= done)
        if ((done = system_call(call, call == WRITE, address, size, 0)) <= 0) system_call(EXIT, 2, 0, 0, 0);
}

/* QEMU counts packets in control register 20, which the assembler has no name for. */
static inline __attribute__((always_inline)) u32 counter(void) {
    register u32 r0 __asm__("r0");
    __asm__ volatile(".word 0x6a14c000" : "=r"(r0) : : "memory");
    return r0;
}

static void set_counter(u32 value) {
    register u32 r0 __asm__("r0") = value;
    __asm__ volatile(".word 0x6220c014" : : "r"(r0) : "memory");
}

/* The counter has 32 bits, so a timer reads it well before it can come round. Every tick takes as many packets. */
static volatile u64 counted;
static volatile u32 last, ticks;

static void tick(int signal) {
    u32 now = counter();
    counted += now - last;
    last = now;
    ticks++;
}

static void set_timer(u32 microseconds) {
    u32 interval[4] = {0, microseconds, 0, microseconds};
    system_call(SETITIMER, ITIMER_VIRTUAL, (u32)interval, 0, 0);
}

static __attribute__((noinline)) u32 packets_to_raise(int signal) {
    u32 self = system_call(GETPID, 0, 0, 0, 0), start = counter();
    system_call(KILL, self, signal, 0, 0);
    return counter() - start;
}

typedef struct { u32 regions, counter; void *consts, *args, *packed, *workspace; } header;

static __attribute__((noinline)) u64 packets_to_run(header call) {
    u32 action[5] = {(u32)tick};
    system_call(SIGACTION, SIGVTALRM, (u32)action, 0, 8);
    u32 each_tick = packets_to_raise(SIGVTALRM) - packets_to_raise(0);
    set_counter(call.counter);
    last = counter();
    counted = ticks = 0;
    u32 origin = last;
    set_timer(100000);
    u32 start = counter();
    kernel_run(call.args, call.packed, call.workspace, 0);
    u32 stop = counter();
    set_timer(0);
    int since_tick = stop - last; /* negative if the last tick came after the kernel's end */
    return counted + since_tick - (int)(start - origin) - (u64)(ticks - (since_tick < 0)) * each_tick;
}

void _start(void) {
    header call;
    struct { u32 address, size; } region;
    transfer(READ, (u32)&call, sizeof call);
    for (u32 n = 0; n < call.regions; n++) {
        transfer(READ, (u32)&region, sizeof region);
        system_call(MMAP, region.address, region.size, READ_WRITE, FIXED_PRIVATE_ANONYMOUS);
        transfer(READ, region.address, region.size);
    }
    kernel_prepare(call.consts, call.packed);
    u64 packets = packets_to_run(call);
    transfer(WRITE, (u32)&packets, sizeof packets);
    for (u32 n = 0; n < call.regions; n++) {
        transfer(READ, (u32)&region, sizeof region);
        transfer(WRITE, region.address, region.size);
    }
    system_call(EXIT, 0, 0, 0, 0);
}

// Runs CUDA source on a CPU. Each thread is a fiber that goes on until it has to wait, so a missing barrier shows.
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <vector>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x; } threadIdx, blockIdx;

namespace fibers {
struct Gate { unsigned arrived, generation; };
static ucontext_t scheduler, contexts[1024];
static std::map<std::pair<unsigned, unsigned>, Gate> gates;
static std::function<void()> kernel;
static unsigned threads, progress, finished;
static bool done[1024];

// Until all of `count` threads from `first` have come.
static void meet(unsigned first, unsigned count) {
    Gate &gate = gates[{first, count}];
    progress++;
    if (++gate.arrived == count) gate = {0, gate.generation + 1};
    else for (unsigned seen = gate.generation; gate.generation == seen;) swapcontext(&contexts[threadIdx.x], &scheduler);
}

static void start() { kernel(), done[threadIdx.x] = true, finished++, progress++; }

// False if some threads wait for ever. Blocks take their threads in opposite orders.
static bool launch(unsigned blocks, unsigned count, std::function<void()> work) {
    const size_t stack = 64 << 10;
    std::vector<char> stacks(count * stack);
    kernel = work, threads = count;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        gates.clear(), finished = 0;
        for (unsigned t = 0; t < count; t++) {
            getcontext(&contexts[t]), done[t] = false;
            contexts[t].uc_stack = {&stacks[t * stack], 0, stack}, contexts[t].uc_link = &scheduler;
            makecontext(&contexts[t], start, 0);
        }
        while (finished < count) {
            unsigned before = progress;
            for (unsigned n = 0; n < count; n++)
                if (!done[threadIdx.x = blockIdx.x % 2 ? count - 1 - n : n]) swapcontext(&scheduler, &contexts[threadIdx.x]);
            if (progress == before) return false;
        }
    }
    return true;
}
}

static void __syncthreads() { fibers::meet(0, fibers::threads); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

// shfl.sync.bfly: every thread of the mask, the caller and its partner among them, must make the same call.
template <class T> static T __shfl_xor_sync(unsigned mask, T x, int distance) {
    static T offered[1024];
    unsigned self = threadIdx.x, lane = self % 32, first = self - lane + __builtin_ctz(mask), count = __builtin_popcount(mask);
    if (!(mask >> lane & mask >> (lane ^ distance) & 1)) abort();
    offered[self] = x;
    fibers::meet(first, count);
    x = offered[self ^ distance];
    fibers::meet(first, count);
    return x;
}

// Each takes its operands in the order of the instruction's text.
static void ptx_cvt_f32_f16(float &d, unsigned short a) { d = __builtin_bit_cast(_Float16, a); }
static void ptx_cvt_rn_f16_f32(unsigned short &d, float a) { d = __builtin_bit_cast(unsigned short, (_Float16)a); }

// The PTX manual's "Matrix Fragments for mma.m16n8k16 with floating point type".
template <bool brain> static void mma(
    float &d0, float &d1, float &d2, float &d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
    unsigned b1, float c0, float c1, float c2, float c3) {
    static float A[32][16][16], B[32][16][8];
    unsigned warp = threadIdx.x / 32, group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
    auto element = [](std::vector<unsigned> registers, int i) -> float {
        unsigned short bits = registers[i / 2] >> i % 2 * 16;
        return brain ? __uint_as_float(bits << 16) : (float)__builtin_bit_cast(_Float16, bits);
    };
    for (int i = 0; i < 8; i++)
        A[warp][i < 2 || (i >= 4 && i < 6) ? group : group + 8][in_group * 2 + (i & 1) + (i >= 4) * 8] = element({a0, a1, a2, a3}, i);
    for (int i = 0; i < 4; i++) B[warp][in_group * 2 + (i & 1) + (i >= 2) * 8][group] = element({b0, b1}, i);
    fibers::meet(warp * 32, 32);
    float d[] = {c0, c1, c2, c3};
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 16; k++) d[i] += A[warp][i < 2 ? group : group + 8][k] * B[warp][k][in_group * 2 + (i & 1)];
    d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
    fibers::meet(warp * 32, 32);
}
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 mma<false>
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 mma<true>

// Runs CUDA source on a CPU. Each thread is a fiber that goes on until it has to wait, so a missing barrier shows.
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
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
static __align__(128) char tw_shared[256 << 10];  // the dynamic shared memory

namespace fibers {
struct Gate { unsigned arrived, generation; };
static ucontext_t scheduler, contexts[1024];
static std::map<std::pair<unsigned, unsigned>, Gate> gates;
static std::function<void()> kernel;
static unsigned threads, progress, finished;
static bool done[1024];

// An asynchronous copy spoils its destination at once, and fills it only when it is waited for.
struct Copy { void *to; const void *from; unsigned bytes; };
static std::vector<Copy> uncommitted[1024];
static std::deque<std::vector<Copy>> committed[1024];

// Until all of `count` threads from `first` have come.
static void meet(unsigned first, unsigned count) {
    Gate &gate = gates[{first, count}];
    progress++;
    if (++gate.arrived == count) gate = {0, gate.generation + 1};
    else for (unsigned seen = gate.generation; gate.generation == seen;) swapcontext(&contexts[threadIdx.x], &scheduler);
}

static void start() { kernel(), done[threadIdx.x] = true, finished++, progress++; }

// False if some threads wait for ever, or write past the dynamic shared memory. Blocks take their threads in opposite orders.
static bool launch(unsigned blocks, unsigned count, unsigned shared, std::function<void()> work) {
    const size_t stack = 64 << 10;
    std::vector<char> stacks(count * stack);
    kernel = work, threads = count;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        gates.clear(), finished = 0;
        memset(tw_shared, 0xff, shared + 64);
        for (unsigned t = 0; t < count; t++) {
            getcontext(&contexts[t]), done[t] = false, uncommitted[t].clear(), committed[t].clear();
            contexts[t].uc_stack = {&stacks[t * stack], 0, stack}, contexts[t].uc_link = &scheduler;
            makecontext(&contexts[t], start, 0);
        }
        while (finished < count) {
            unsigned before = progress;
            for (unsigned n = 0; n < count; n++)
                if (!done[threadIdx.x = blockIdx.x % 2 ? count - 1 - n : n]) swapcontext(&scheduler, &contexts[threadIdx.x]);
            if (progress == before) return false;
        }
        for (unsigned n = shared; n < shared + 64; n++)
            if (tw_shared[n] != (char)0xff) return false;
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

static void ptx_cvt_rna_tf32_f32(unsigned &d, float a) {
    int exponent;
    frexp(a, &exponent);
    double step = ldexp(1, std::max(exponent, -125) - 11);
    d = __float_as_uint(std::isfinite(a) ? (float)(round(a / step) * step) : a);
}

// An address in shared memory has 32 bits. Here it counts from one of the library's own variables.
static unsigned __cvta_generic_to_shared(const void *pointer) { return (const char *)pointer - tw_shared; }
static char *aligned_to(unsigned bytes, const void *pointer) { return (size_t)pointer % bytes ? abort(), nullptr : (char *)pointer; }

static void cp_async(unsigned to, const void *from, unsigned bytes) {
    fibers::Copy copy = {aligned_to(bytes, tw_shared + (int)to), aligned_to(bytes, from), bytes};
    memset(copy.to, 0xff, bytes);
    fibers::uncommitted[threadIdx.x].push_back(copy);
}
static void ptx_cp_async_cg_shared_global(unsigned to, const void *from, unsigned bytes) { bytes == 16 ? cp_async(to, from, 16) : abort(); }
#define ptx_cp_async_ca_shared_global cp_async
static void ptx_cp_async_commit_group() {
    fibers::committed[threadIdx.x].push_back(fibers::uncommitted[threadIdx.x]), fibers::uncommitted[threadIdx.x].clear();
}
static void ptx_cp_async_wait_group(unsigned pending) {
    for (auto &groups = fibers::committed[threadIdx.x]; groups.size() > pending; groups.pop_front())
        for (auto copy : groups.front()) memcpy(copy.to, copy.from, copy.bytes);
}

// The PTX manual's "Warp-level matrix load instruction: ldmatrix".
static void ldmatrix(bool transposed, std::vector<unsigned *> results, unsigned address) {
    static unsigned short rows[32][32][8];
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, group = lane / 4, pair = lane % 4 * 2;
    if (lane < 8 * results.size()) memcpy(rows[warp][lane], aligned_to(16, tw_shared + (int)address), 16);
    fibers::meet(warp * 32, 32);
    for (unsigned m = 0; m < results.size(); m++) {
        auto element = [&](unsigned n) -> unsigned { return transposed ? rows[warp][8 * m + n][group] : rows[warp][8 * m + group][n]; };
        *results[m] = element(pair) | element(pair + 1) << 16;
    }
    fibers::meet(warp * 32, 32);
}
#define ptx_ldmatrix_sync_aligned_m8n8_x2_shared_b16(a, b, at) ldmatrix(false, {&a, &b}, at)
#define ptx_ldmatrix_sync_aligned_m8n8_x2_trans_shared_b16(a, b, at) ldmatrix(true, {&a, &b}, at)
#define ptx_ldmatrix_sync_aligned_m8n8_x4_shared_b16(a, b, c, d, at) ldmatrix(false, {&a, &b, &c, &d}, at)
#define ptx_ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(a, b, c, d, at) ldmatrix(true, {&a, &b, &c, &d}, at)

// The PTX manual's "Matrix Fragments for mma.m16n8k8" (tf32), "m16n8k16 with floating point type" and "m16n8k32".
enum Kind { TF32, F16, BF16, S8, U8 };
static double element(Kind kind, std::vector<unsigned> registers, int i) {
    if (kind == TF32) return __uint_as_float(registers[i] & 0xffffe000);
    unsigned short half = registers[i / (kind < S8 ? 2 : 4)] >> (kind < S8 ? i % 2 * 16 : i % 4 * 8);
    if (kind >= S8) return kind == S8 ? (double)(signed char)half : (double)(unsigned char)half;
    return kind == BF16 ? __uint_as_float(half << 16) : (float)__builtin_bit_cast(_Float16, half);
}
template <Kind a, Kind b, class T> static void mma(
    T &d0, T &d1, T &d2, T &d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, T c0, T c1, T c2, T c3) {
    static T A[32][16][32], B[32][32][8];
    unsigned warp = threadIdx.x / 32, group = threadIdx.x % 32 >> 2, t = threadIdx.x % 4, terms = a == TF32 ? 8 : a < S8 ? 16 : 32;
    for (int i = 0; i < terms / 2; i++) {
        T value = element(a, {a0, a1, a2, a3}, i);
        if (terms == 8) A[warp][i == 0 || i == 2 ? group : group + 8][i < 2 ? t : t + 4] = value;
        if (terms == 16) A[warp][i < 2 || (i >= 4 && i < 6) ? group : group + 8][t * 2 + (i & 1) + (i >= 4) * 8] = value;
        if (terms == 32) A[warp][i < 4 || (i >= 8 && i < 12) ? group : group + 8][t * 4 + (i & 3) + (i >= 8) * 16] = value;
    }
    for (int i = 0; i < terms / 4; i++) {
        int row = terms == 8 ? t + i * 4 : terms == 16 ? t * 2 + (i & 1) + (i >= 2) * 8 : t * 4 + (i & 3) + (i >= 4) * 16;
        B[warp][row][group] = element(b, {b0, b1}, i);
    }
    fibers::meet(warp * 32, 32);
    T d[] = {c0, c1, c2, c3};
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < terms; k++) d[i] += A[warp][i < 2 ? group : group + 8][k] * B[warp][k][t * 2 + (i & 1)];
    d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
    fibers::meet(warp * 32, 32);
}
#define ptx_mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32 mma<TF32, TF32, float>
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 mma<F16, F16, float>
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 mma<BF16, BF16, float>
#define ptx_mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32 mma<S8, S8, int>
#define ptx_mma_sync_aligned_m16n8k32_row_col_s32_s8_u8_s32 mma<S8, U8, int>
#define ptx_mma_sync_aligned_m16n8k32_row_col_s32_u8_s8_s32 mma<U8, S8, int>
#define ptx_mma_sync_aligned_m16n8k32_row_col_s32_u8_u8_s32 mma<U8, U8, int>

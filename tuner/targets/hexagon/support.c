/* What clang calls on Hexagon, and a real toolchain's libraries would supply. Division, roots and f64 products are
 * rounded exactly. The other functions are good to a few units in the last place. */

typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

#define BITS(x) __builtin_bit_cast(u64, (double)(x))
#define DOUBLE(bits) __builtin_bit_cast(double, (u64)(bits))
#define SIGN (1ULL << 63)
#define ONE (1ULL << 52)
#define INF __builtin_inf()
#define NAN __builtin_nan("")
#define fabs __builtin_fabs
#define copysign __builtin_copysign

void *memmove(void *target, const void *source, u32 size) {
    char *to = target;
    const char *from = source;
    if (to < from) for (u32 n = 0; n < size; n++) to[n] = from[n];
    else while (size--) to[size] = from[size];
    return target;
}
void *memcpy(void *target, const void *source, u32 size) { return memmove(target, source, size); }
void *__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *a, const void *b, u32 n) { return memmove(a, b, n); }
void *memset(void *target, int byte, u32 size) {
    while (size--) ((char *)target)[size] = byte;
    return target;
}

/* Integers. */

static u64 magnitude(i64 x) { return x < 0 ? -(u64)x : x; }

u64 __hexagon_udivdi3(u64 a, u64 b) {
    u64 quotient = 0;
    for (int shift = __builtin_clzll(b | 1) - __builtin_clzll(a | 1); shift >= 0; shift--)
        if (a >> shift >= b) a -= b << shift, quotient |= 1ULL << shift;
    return quotient;
}
u64 __hexagon_umoddi3(u64 a, u64 b) { return a - __hexagon_udivdi3(a, b) * b; }
i64 __hexagon_divdi3(i64 a, i64 b) {
    u64 quotient = __hexagon_udivdi3(magnitude(a), magnitude(b));
    return (a ^ b) < 0 ? -quotient : quotient;
}
i64 __hexagon_moddi3(i64 a, i64 b) { return a - (u64)__hexagon_divdi3(a, b) * b; }
u32 __hexagon_udivsi3(u32 a, u32 b) { return __hexagon_udivdi3(a, b); }
u32 __hexagon_umodsi3(u32 a, u32 b) { return __hexagon_umoddi3(a, b); }
int __hexagon_divsi3(int a, int b) { return __hexagon_divdi3(a, b); }
int __hexagon_modsi3(int a, int b) { return __hexagon_moddi3(a, b); }

/* Exact arithmetic on doubles, which Hexagon v66 can only add, compare and convert. */

typedef struct { u64 digits; int exponent; } parts; /* digits * 2**exponent */

static int is_ordinary(double x) { return x != 0 && fabs(x) < INF; }

/* With 53 significant digits. */
static parts split(double x) {
    int biased = BITS(x) >> 52 & 0x7ff;
    u64 digits = (BITS(x) & (ONE - 1)) | (biased ? ONE : 0);
    int shift = __builtin_clzll(digits) - 11;
    return (parts){digits << shift, (biased ? biased : 1) - 1075 - shift};
}

/* Rounds to even. The lowest digit must be set if any were lost. */
static double join(u64 sign, u64 digits, int exponent) {
    int shift = __builtin_clzll(digits), biased = exponent - shift + 1086, dropped = biased > 0 ? 11 : 12 - biased;
    if (biased > 2046 || dropped > 64) return DOUBLE((sign & SIGN) | (biased > 0 ? BITS(INF) : 0));
    digits <<= shift;
    u64 kept = digits >> 1 >> (dropped - 1), rest = digits << (64 - dropped);
    kept += rest > SIGN || (rest == SIGN && (kept & 1));
    return DOUBLE((sign & SIGN) | (kept + (biased > 0 ? (u64)(biased - 1) << 52 : 0)));
}

double __hexagon_muldf3(double x, double y) {
    u64 sign = (BITS(x) ^ BITS(y)) & SIGN;
    if (!is_ordinary(x) || !is_ordinary(y))
        return (float)(is_ordinary(x) ? copysign(1, x) : x) * (float)(is_ordinary(y) ? copysign(1, y) : y);
    parts a = split(x), b = split(y);
    u64 a0 = (u32)a.digits, a1 = a.digits >> 32, b0 = (u32)b.digits, b1 = b.digits >> 32;
    u64 low = a0 * b0, middle = a0 * b1 + a1 * b0 + (low >> 32), high = a1 * b1 + (middle >> 32);
    u64 digits = high << 22 | (u32)middle >> 10 | ((middle & 1023) || (u32)low);
    return join(sign, digits, a.exponent + b.exponent + 42);
}

static double inverse_of_special(double x) { return is_ordinary(x) ? copysign(1, x) : x != x ? x : copysign(x ? 0 : INF, x); }

/* To `count` digits, the last of which says whether any more would follow. */
static inline double quotient(double x, double y, int count) {
    if (!is_ordinary(x) || !is_ordinary(y)) return (is_ordinary(x) ? copysign(1, x) : x) * inverse_of_special(y);
    parts a = split(x), b = split(y);
    u64 digits = 0;
    for (int n = 0; n < count; n++, a.digits <<= 1) {
        int fits = a.digits >= b.digits;
        digits = digits << 1 | fits;
        a.digits -= fits ? b.digits : 0;
    }
    return join(BITS(x) ^ BITS(y), digits | (a.digits != 0), a.exponent - b.exponent - count + 1);
}
double __hexagon_divdf3(double x, double y) { return quotient(x, y, 57); }
float __hexagon_divsf3(float x, float y) { return quotient(x, y, 28); }

static inline double root(double x, int count) {
    if (!is_ordinary(x) || x < 0) return x < 0 ? NAN : x;
    parts a = split(x);
    u64 pending = a.digits << (10 + (a.exponent & 1)), digits = 0, rest = 0;
    for (int n = 0; n < count; n++, pending <<= 2) {
        rest = rest << 2 | pending >> 62;
        int fits = rest > 4 * digits;
        rest -= fits ? 4 * digits + 1 : 0;
        digits = digits << 1 | fits;
    }
    return join(0, digits | (rest || pending), (a.exponent >> 1) + 27 - count);
}
double sqrt(double x) { return root(x, 57); }
float sqrtf(float x) { return root(x, 28); }
double __hexagon_sqrtdf2(double x) { return sqrt(x); }
float __hexagon_sqrtf(float x) { return sqrtf(x); }

double fmod(double x, double y) {
    if (!(fabs(x) < INF) || y != y || y == 0) return NAN;
    if (fabs(x) < fabs(y)) return x;
    parts a = split(x), b = split(y);
    for (int n = a.exponent - b.exponent; n >= 0; n--) a.digits = (a.digits - (a.digits >= b.digits ? b.digits : 0)) << 1;
    return a.digits ? join(BITS(x), a.digits, b.exponent - 1) : copysign(0, x);
}

/* Elementary functions, from their series. */

#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

static double nearest(double x) { return copysign(fabs(x) + 0x1p52 - 0x1p52, x); }

/* exp(r) - 1, for |r| up to 0.35. */
static double small_expm1(double r) {
    double tail = 0;
    for (int n = 14; n > 1; n--) tail = (1 + tail) * r / n;
    return r + r * tail;
}

double exp(double x) {
    if (!(fabs(x) < 800)) return x < 0 ? 0 : x + INF;
    double n = nearest(x * 0x1.71547652b82fep0);
    parts result = split(1 + small_expm1(x - n * LN2_HIGH - n * LN2_LOW));
    return join(0, result.digits, result.exponent + (int)n);
}

double log(double x) {
    if (!is_ordinary(x) || x < 0) return x == 0 ? -INF : x < 0 ? NAN : x;
    parts a = split(x);
    int is_large = a.digits > 0x16a09e667f3bcdULL, n = a.exponent + 52 + is_large;
    double f = join(0, a.digits, -52 - is_large) - 1, s = f / (2 + f), square = s * s, tail = 0;
    for (int odd = 23; odd > 1; odd -= 2) tail = (tail + 2.0 / odd) * square;
    return n * LN2_HIGH + (f + (n * LN2_LOW - s * (f - tail)));
}

double tanh(double x) {
    double a = fabs(x);
    if (!(a < 20)) return x != x ? x : copysign(1, x);
    double e = a < 0.35 ? small_expm1(a) : exp(2 * a) - 1;
    if (a < 0.35) e *= e + 2;
    return copysign(e / (e + 2), x);
}

double erf(double x) {
    double a = fabs(x), square = a * a, tail = 0;
    if (!(a < 6)) return x != x ? x : copysign(1, x);
    if (a < 1) {
        for (int n = 20; n > 0; n--) tail = -(1.0 / (2 * n + 1) + tail) * square / n;
        return 0x1.20dd750429b6dp0 * (x + x * tail);
    }
    for (int n = 8 + (int)(220 / square); n > 0; n--) tail = 0.5 * n / (a + tail); /* erfc's continued fraction */
    return copysign(1 - 0x1.20dd750429b6dp-1 * exp(-square) / (a + tail), x);
}

/* sin(x + quarters * pi / 2). Past 2**20 the period is taken to be the double nearest to 2 pi. */
static double wave(double x, int quarters) {
    if (!(fabs(x) < INF)) return NAN;
    if (fabs(x) > 0x1p20) x = fmod(x, 0x1.921fb54442d18p2);
    double n = nearest(x * 0x1.45f306dc9c883p-1);
    double r = n ? x - n * 0x1.921fb544p0 - n * 0x1.0b4611a6p-34 - n * 0x1.3198a2e037073p-69 : x, series = 1;
    quarters += (int)n;
    for (int k = 19 - (quarters & 1); k > 1; k -= 2) series = 1 - series * (r * r) / (k * (k - 1));
    series = quarters & 1 ? series : series * r;
    return quarters & 2 ? -series : series;
}
double sin(double x) { return wave(x, 0); }
double cos(double x) { return wave(x, 1); }

double pow(double x, double y) {
    if (y == 0 || x == 1 || (x == -1 && fabs(y) == INF)) return 1;
    if (x != x || y != y) return NAN;
    int is_whole = fabs(y) >= 0x1p52 || nearest(y) == y, is_odd = is_whole && fabs(y) < 0x1p53 && ((i64)y & 1);
    if (x < 0 && x > -INF && !is_whole) return NAN;
    double size = 1, square = fabs(x);
    if (is_whole && y > 0 && y <= 64) { /* exact wherever the result can be */
        for (int n = (int)y; n; n >>= 1, square *= square) size = n & 1 ? size * square : size;
    } else {
        size = exp(y * log(square));
    }
    return is_odd ? copysign(size, x) : size;
}

float fmodf(float x, float y) { return fmod(x, y); }
float powf(float x, float y) { return pow(x, y); }
float sinf(float x) { return sin(x); }
float cosf(float x) { return cos(x); }
void sincos(double x, double *sine, double *cosine) { *sine = sin(x), *cosine = cos(x); }
void sincosf(float x, float *sine, float *cosine) { *sine = sin(x), *cosine = cos(x); }

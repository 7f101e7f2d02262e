/* f16 and bf16 travel as their bits, which needs nothing of the compiler or of a run-time library. */
#ifndef TW_EXTERN_HALVES
#define TW_EXTERN_HALVES
typedef union { __UINT32_TYPE__ bits; float value; } tw_extern_word;

__attribute__((unused)) static inline float tw_extern_from_bf16(__UINT16_TYPE__ half) {
    tw_extern_word word = {(__UINT32_TYPE__)half << 16};
    return word.value;
}

__attribute__((unused)) static inline __UINT16_TYPE__ tw_extern_to_bf16(float value) {
    tw_extern_word word;
    word.value = value;
    return (__UINT16_TYPE__)(value != value ? 0x7fc0u : (word.bits + 0x7fffu + (word.bits >> 16 & 1)) >> 16);
}

__attribute__((unused)) static inline float tw_extern_from_f16(__UINT16_TYPE__ half) {
    __UINT32_TYPE__ size = half & 0x7fffu;
    tw_extern_word word = {(size << 13) + (size >= 0x7c00u ? 224u << 23 : 112u << 23)};
    if (size < 0x400u) word.value = (float)size / 16777216.0f;
    return half & 0x8000u ? -word.value : word.value;
}

__attribute__((unused)) static inline __UINT16_TYPE__ tw_extern_to_f16(float value) {
    tw_extern_word word;
    word.value = value;
    __UINT32_TYPE__ sign = word.bits >> 16 & 0x8000u, size = word.bits &= 0x7fffffffu;
    if (size >= 143u << 23) return (__UINT16_TYPE__)(sign | (value != value ? 0x7e00u : 0x7c00u));
    if (size >= 113u << 23) return (__UINT16_TYPE__)(sign | (size - (112u << 23) + 0xfffu + (size >> 13 & 1)) >> 13);
    word.value += 0.5f; /* whose last place is the least subnormal, so the sum does the rounding */
    return (__UINT16_TYPE__)(sign | (word.bits - (126u << 23)));
}
#endif

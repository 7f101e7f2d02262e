/* Running sums along each row. Floats add up in doubles, so that a long row does not drift; integers wrap. */

static void EXTERN(const IN0_T *input, OUT0_T *output, void *scratch) {
    (void)scratch;
    for (__INT64_TYPE__ row = 0; row < IN0_ROWS; row++, input += IN0_LAST, output += IN0_LAST) {
#if OUT0_IS_FLOAT
        double total = -0.0;
#else
        __UINT64_TYPE__ total = 0;
#endif
        for (__INT64_TYPE__ i = 0; i < IN0_LAST; i++) {
            total += IN0_GET(input[i]);
            output[i] = OUT0_PUT((OUT0_VALUE_T)total);
        }
    }
}

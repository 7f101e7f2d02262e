/* state = decay * state + input along each row, which no stage can say: a stage cannot read itself. */

static void EXTERN(const IN0_T *decay, const IN1_T *input, OUT0_T *output, void *scratch) {
    (void)scratch;
    for (__INT64_TYPE__ row = 0; row < IN0_ROWS; row++) {
        double state = 0;
        for (__INT64_TYPE__ i = row * IN0_LAST; i < (row + 1) * IN0_LAST; i++) {
            state = decay[i] * state + input[i];
            output[i] = (OUT0_T)state;
        }
    }
}

/* Each row in ascending order, NaN last: a stable merge sort. */

static int LOCAL(before)(IN0_T first, IN0_T second) {
    IN0_VALUE_T a = IN0_GET(first), b = IN0_GET(second);
#if IN0_IS_FLOAT
    return a < b || (a == a && b != b);
#else
    return a < b;
#endif
}

static void LOCAL(sort)(IN0_T *row, IN0_T *spare, __INT64_TYPE__ count) {
    if (count <= 12) {
        for (__INT64_TYPE__ next = 1; next < count; next++) {
            IN0_T item = row[next];
            __INT64_TYPE__ place = next;
            for (; place > 0 && LOCAL(before)(item, row[place - 1]); place--) row[place] = row[place - 1];
            row[place] = item;
        }
        return;
    }
    __INT64_TYPE__ half = count / 2, left = 0, right = half, out = 0;
    LOCAL(sort)(row, spare, half);
    LOCAL(sort)(row + half, spare, count - half);
    for (__INT64_TYPE__ i = 0; i < half; i++) spare[i] = row[i];
    while (left < half && right < count) {
        int from_right = LOCAL(before)(row[right], spare[left]);
        row[out++] = from_right ? row[right] : spare[left];
        right += from_right;
        left += !from_right;
    }
    while (left < half) row[out++] = spare[left++];
}

static void EXTERN(const IN0_T *input, OUT0_T *output, void *scratch) {
    for (__INT64_TYPE__ row = 0; row < IN0_ROWS; row++, input += IN0_LAST, output += IN0_LAST) {
        for (__INT64_TYPE__ i = 0; i < IN0_LAST; i++) output[i] = input[i];
        LOCAL(sort)(output, (IN0_T *)scratch, IN0_LAST);
    }
}

/* The largest values of each row, largest first, and where they were. NaN is the largest; of equals, the first wins.
   The output's indices serve as a heap with the weakest at its root: O(n log k), and no scratch. */

static int LOCAL(weaker)(const IN0_T *row, __INT64_TYPE__ i, __INT64_TYPE__ j) {
    IN0_VALUE_T a = IN0_GET(row[i]), b = IN0_GET(row[j]);
#if IN0_IS_FLOAT
    if (a != a || b != b) return a == a || (b != b && i > j);
#endif
    return a < b || (a == b && i > j);
}

static void LOCAL(sink)(const IN0_T *row, OUT1_T *heap, __INT64_TYPE__ count, __INT64_TYPE__ place, OUT1_T item) {
    for (__INT64_TYPE__ child; (child = 2 * place + 1) < count; place = child) {
        if (child + 1 < count && LOCAL(weaker)(row, heap[child + 1], heap[child])) child++;
        if (!LOCAL(weaker)(row, heap[child], item)) break;
        heap[place] = heap[child];
    }
    heap[place] = item;
}

static void EXTERN(const IN0_T *input, OUT0_T *values, OUT1_T *heap, void *scratch) {
    const __INT64_TYPE__ k = OUT0_LAST;
    (void)scratch;
    for (__INT64_TYPE__ row = 0; k && row < IN0_ROWS; row++, input += IN0_LAST, values += k, heap += k) {
        for (__INT64_TYPE__ i = k - 1; i >= 0; i--) LOCAL(sink)(input, heap, k, i, (OUT1_T)i);
        for (__INT64_TYPE__ i = k; i < IN0_LAST; i++)
            if (LOCAL(weaker)(input, heap[0], i)) LOCAL(sink)(input, heap, k, 0, (OUT1_T)i);
        for (__INT64_TYPE__ last = k - 1; last >= 0; last--) {
            OUT1_T weakest = heap[0];
            LOCAL(sink)(input, heap, last, 0, heap[last]);
            heap[last] = weakest;
            values[last] = input[weakest];
        }
    }
}

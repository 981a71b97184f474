/* attention_merge.cl: joins the SPLITS partial results of each of ROWS queries; see attention.cl.
 */

KERNEL
{
    BEGIN();
    int row = QUOTIENT(ITEM, VALUE_WIDTH), column = REMAINDER(ITEM, VALUE_WIDTH);
    WAIT_FOR_INPUTS();
    if (row >= ROWS)
        return;
    const int pitch = VALUE_WIDTH + 2, first = row * SPLITS * pitch;
    float peak = -INFINITY, total = 0.0f, sum = 0.0f;
    UNROLL
    for (int split = 0; split < SPLITS; split++)
        peak = fmax(peak, LOAD(partials, first + split * pitch + VALUE_WIDTH));
    peak = peak == -INFINITY ? 0.0f : peak;
    UNROLL
    for (int split = 0; split < SPLITS; split++) {
        int at = first + split * pitch;
        float weight = exp(LOAD(partials, at + VALUE_WIDTH) - peak);
        total += weight * LOAD(partials, at + VALUE_WIDTH + 1);
        sum += weight * LOAD(partials, at + column);
    }

    const int strides[3] = Y_STRIDES;
    int head = QUOTIENT(row, QUERIES);
    int to = QUOTIENT(head, HEADS) * strides[0] + REMAINDER(head, HEADS) * strides[1] +
             REMAINDER(row, QUERIES) * strides[2] + column;
    bool is_zero = (ZERO_BLIND && total == 0.0f) || (ZERO_NAN && !(total > 0.0f));
    STORE(y, to, is_zero ? 0.0f : sum / total);
}

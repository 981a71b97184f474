/* softmax.cl: the softmax of each row, or with LOGARITHM its logarithm. */

#include "rows.clh"

KERNEL
{
    TEAM_SHARED(float, partial);
    BEGIN();
    WAIT_FOR_INPUTS();
    float largest = -INFINITY;
    FOR_POSITIONS (position)
        largest = fmax(largest, LOAD(x, ROW_ELEMENT(position)));
    TEAM_COMBINE(partial, largest, fmax);

    /* The logarithm counts the largest elements apart: added to 1, a small rest would be lost. */
    float total = 0.0f, peaks = 0.0f;
    FOR_POSITIONS (position) {
        float shifted = LOAD(x, ROW_ELEMENT(position)) - largest;
        if (LOGARITHM && shifted == 0.0f)
            peaks += 1.0f;
        else
            total += exp(shifted);
    }
    TEAM_COMBINE(partial, total, PLUS);
#if LOGARITHM
    TEAM_COMBINE(partial, peaks, PLUS);
#endif

    FOR_POSITIONS (position) {
        int at = ROW_ELEMENT(position);
        float shifted = LOAD(x, at) - largest;
        EMIT(at, LOGARITHM ? shifted - log1p(peaks - 1.0f + total) : exp(shifted) / total);
    }
}

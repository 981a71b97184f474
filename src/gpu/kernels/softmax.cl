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

    float total = 0.0f;
    FOR_POSITIONS (position)
        total += exp(LOAD(x, ROW_ELEMENT(position)) - largest);
    TEAM_COMBINE(partial, total, PLUS);

    FOR_POSITIONS (position) {
        int at = ROW_ELEMENT(position);
        float shifted = LOAD(x, at) - largest;
        EMIT(at, LOGARITHM ? shifted - log(total) : exp(shifted) / total);
    }
}

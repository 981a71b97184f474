/* norm.cl: normalises each row. The variance is taken around the mean, in a pass of its own, since
 * the mean square less the squared mean would cancel. */

#include "rows.clh"

KERNEL
{
    TEAM_SHARED(float, partial);
    BEGIN();
    WAIT_FOR_INPUTS();
    float mean = 0.0f;
#if CENTERED
    FOR_POSITIONS (position)
        mean += LOAD(x, ROW_ELEMENT(position));
    TEAM_COMBINE(partial, mean, PLUS);
    mean /= (float)LENGTH;
#endif

    float squares = 0.0f;
    FOR_POSITIONS (position) {
        float deviation = LOAD(x, ROW_ELEMENT(position)) - mean;
        squares += deviation * deviation;
    }
    TEAM_COMBINE(partial, squares, PLUS);
    float scale = 1.0f / sqrt(squares / (float)LENGTH + EPSILON);

    FOR_POSITIONS (position) {
        int at = ROW_ELEMENT(position);
        EMIT(at, (LOAD(x, at) - mean) * scale);
    }
}

/* arg_reduce.cl: the position of each row's extreme element. The team finds the extreme with
 * COMBINE, which prefers NaN, and then the first or last position that holds it. */

#include "rows.clh"

#if LAST_WINS
#define NO_POSITION 0
#define BETTER_POSITION max
#else
#define NO_POSITION LENGTH
#define BETTER_POSITION min
#endif

KERNEL
{
    TEAM_SHARED(VALUE(x), extremes);
    TEAM_SHARED(int, winners);
    BEGIN();
    WAIT_FOR_INPUTS();
    VALUE(x) extreme = IDENTITY;
    FOR_POSITIONS (position) {
        VALUE(x) element = LOAD(x, ROW_ELEMENT(position));
        extreme = COMBINE(extreme, element);
    }
    TEAM_COMBINE(extremes, extreme, COMBINE);

    int winner = NO_POSITION;
    FOR_POSITIONS (position) {
        VALUE(x) element = LOAD(x, ROW_ELEMENT(position));
        if (element == extreme || element != element)
            winner = BETTER_POSITION(winner, position);
    }
    TEAM_COMBINE(winners, winner, BETTER_POSITION);

    if (MEMBER == 0 && TEAM < ROWS)
        EMIT(TEAM, winner);
}

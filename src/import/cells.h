/* cells.h: finds an RNN, GRU or LSTM in a loop that spells it out. */
#ifndef RN_IMPORT_CELLS_H
#define RN_IMPORT_CELLS_H

#include "import/lower.h"

/* Like rn_lower_loop, but as one recurrent operator, for a loop that makes a trip for each row of
 * its invariant values and gathers from them by the trip's number. If `reverse`, it takes the rows
 * from the last to the first, and what it collects stands at the same rows. Returns false, leaving
 * only unused nodes behind, if the body is anything but such a cell. */
bool rn_lower_cell(rn_builder *b, const rn_loop *loop, bool reverse, rn_value **out);

#endif

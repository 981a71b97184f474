/* resize.cl: resamples x [outer, IN_ROWS, MIDDLE, IN_COLUMNS, INNER] by tables, to OUT_ROWS and
 * OUT_COLUMNS. A thread takes up to four elements along INNER. Without HAS_ROWS there is one row.
 */

#if HAS_ROWS
#define SOURCE_ROW(entry) LOAD(row_positions, entry)
#define ROW_WEIGHT(entry) LOAD(row_weights, entry)
#else
#define SOURCE_ROW(entry) 0
#define ROW_WEIGHT(entry) 1.0f
#endif

typedef struct {
    int outer, row, middle, column, inner;
} Place;

FUNCTION VALUE4(x) load_source(PARAMETERS, Place place, int row_entry, int column_entry)
{
    int line = (place.outer * IN_ROWS + SOURCE_ROW(row_entry)) * MIDDLE + place.middle;
    int at = (line * IN_COLUMNS + LOAD(column_positions, column_entry)) * INNER + place.inner;
    return LOAD_SOME(x, at, INNER - place.inner, ALIGNED);
}

FUNCTION VALUE4(x) resample(PARAMETERS, Place place)
{
#if WEIGHTED
    f32x4 total = SPLAT(f32, 0);
    for (int r = 0; r < ROW_TAPS; r++) {
        int row_entry = place.row * ROW_TAPS + r;
        f32x4 line = SPLAT(f32, 0);
        for (int c = 0; c < COLUMN_TAPS; c++) {
            int column_entry = place.column * COLUMN_TAPS + c;
            line += load_source(ARGUMENTS, place, row_entry, column_entry) *
                    LOAD(column_weights, column_entry);
        }
        total += line * ROW_WEIGHT(row_entry);
    }
    return total;
#else
    return load_source(ARGUMENTS, place, place.row, place.column);
#endif
}

KERNEL
{
    BEGIN();
    int quads = CEIL_DIV(INNER, 4), pixel = QUOTIENT(ITEM, quads);
    int line = QUOTIENT(pixel, OUT_COLUMNS), plane = QUOTIENT(line, MIDDLE);
    Place place;
    place.inner = 4 * REMAINDER(ITEM, quads);
    place.column = REMAINDER(pixel, OUT_COLUMNS);
    place.middle = REMAINDER(line, MIDDLE);
    place.row = REMAINDER(plane, OUT_ROWS);
    place.outer = QUOTIENT(plane, OUT_ROWS);

    WAIT_FOR_INPUTS();
    if (place.outer >= OUTER)
        return;
    VALUE4(x) result = resample(ARGUMENTS, place);
    EMIT_SOME(pixel * INNER + place.inner, result, INNER - place.inner, ALIGNED);
}

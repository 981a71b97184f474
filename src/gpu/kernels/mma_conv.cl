/* mma_conv.cl: convolution, or a product with constant weights, on the matrix unit. */

#include "mma_product.clh"

#define ITEMS ((GROUP_ROWS * GROUP_FOURS + GROUP_SIZE - 1) / GROUP_SIZE)

/* With few items, there are registers to fetch their epilogues' inputs beside the product's. */
#define FETCH_EARLY (ITEMS <= 2)

typedef struct {
    int row, four; /* within the group */
    int index;     /* in y */
    int count;     /* of the columns from there on that exist, if positive */
} Item;

FUNCTION Item own_item(PARAMETERS, int i)
{
    int number = i * GROUP_SIZE + LOCAL_ID;
    Item item = {QUOTIENT(number, GROUP_FOURS), REMAINDER(number, GROUP_FOURS)};
    int row = ROW_GROUP * GROUP_ROWS + item.row, column = FIRST_COLUMN + item.four * 4;
    item.index = (row * GROUPS + CHANNEL_GROUP) * COLUMNS + column;
    item.count = item.row < GROUP_ROWS && row < ROWS ? COLUMNS - column : 0;
    return item;
}

FUNCTION void fetch_items(PARAMETERS, Fetched4 *fetched)
{
    UNROLL
    for (int i = 0; i < ITEMS; i++) {
        Item item = own_item(ARGUMENTS, i);
        if (COLUMNS % 4 == 0)
            fetched[i] = FETCH4(item.count > 0 ? item.index : 0);
    }
}

KERNEL
{
    f32x4 *sums = local_memory;
    BEGIN();

    Product product;
    begin_product(ARGUMENTS, &product, sums);
    UNROLL
    for (int r = 0; r < OWN_ROWS; r++)
        product.pixels[r] = locate_row(ARGUMENTS, ROW_GROUP * GROUP_ROWS + OWN_ROW(r), ROWS);
    WAIT_FOR_INPUTS();

    Fetched4 fetched[ITEMS];
    if (FETCH_EARLY)
        fetch_items(ARGUMENTS, fetched);
    run_product(ARGUMENTS, &product, sums);
    if (!FETCH_EARLY)
        fetch_items(ARGUMENTS, fetched);
    BARRIER();

    UNROLL
    for (int i = 0; i < ITEMS; i++) {
        Item item = own_item(ARGUMENTS, i);
        if (item.count <= 0)
            continue;
        Total sum = total(sums, item.row, item.four);
        VECTOR_OF(RESULT) result = RESULT4(sum);
        if (COLUMNS % 4 == 0) {
            STORE4(y, item.index, APPLY4(fetched[i], result));
        } else {
            UNROLL
            for (int j = 0; j < 4; j++) {
                if (j < item.count)
                    EMIT(item.index + j, LANE(result, j));
            }
        }
    }
}

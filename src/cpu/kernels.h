/* kernels.h: the table of micro-kernels, which is all that the drivers know of an instruction set.
 *
 * Each body in kernels/ is written once over a thin vector layer (kernels/vector.h), and compiled
 * once for each instruction set. Kernels need only element alignment and touch no byte outside
 * their operands. An output's value never depends on where it lies in a job, so the split of work
 * between threads does not show in results.
 *
 * A word is a float or an int32. A pitch is the distance between rows, in elements. */
#ifndef RN_CPU_KERNELS_H
#define RN_CPU_KERNELS_H

#include "graph/expr.h"

#define RN_WORD 4
#define RN_MAX_LANES 16
#define RN_MAX_PANEL_COLUMNS 32

/* Where a matrix of sums goes: out = clamp(sum + bias + addend). All are words of one type.
 * Integers take only the bias. */
typedef struct {
    void *out;
    ptrdiff_t pitch;
    const void *bias;    /* one for each column, or NULL */
    const float *addend; /* or NULL; may be `out` itself */
    ptrdiff_t addend_pitch;
    float low, high; /* not NaN; a NaN sum stays */
} rn_sink;

/* What the words of a product's factors hold. Integer sums wrap in int32, and never saturate. */
typedef enum {
    RN_WORDS_FLOAT,
    RN_WORDS_PAIRS,  /* two int16 */
    RN_WORDS_BYTES,  /* four of the table's `row_bytes` in rows, and four int8 in panels */
    RN_WORDS_HALVES, /* two float16, summed in float16 for RN_HALF_STEPS words and then in float */
    RN_WORDS_KINDS
} rn_words;
#define RN_HALF_STEPS 32

static inline bool rn_words_are_integers(rn_words words)
{
    return words == RN_WORDS_PAIRS || words == RN_WORDS_BYTES;
}

/* The product of rows and panels. A row is `run_count` runs of `depth` words, each at its own byte
 * offset from the row's address. A panel is [run_count * depth][panel_columns] words, and panels
 * follow each other. A panel of bytes has one more row in front: the int32 that sums start from. */
typedef struct {
    const char *const *rows;
    size_t row_count;
    const ptrdiff_t *runs;
    size_t run_count, depth;
    const void *panels;
    size_t columns;
    size_t upcoming_bytes; /* that follow the last panel, and are worth fetching meanwhile */
    rn_sink sink;
    void *const *out_rows;    /* if not NULL, the address of each row of results */
    bool distant;             /* the sink's rows are unlikely to be in a near cache */
    const int32_t *row_terms; /* for bytes, if not NULL: subtracted from each row's sums */

    /* If not NULL, `rows` has `row_count` addresses for one run after the other. Those that equal
     * this one, as only floats may, lead to zeros, which need not be multiplied. */
    const char *padding;
} rn_gemm_job;

/* A depthwise convolution of up to RN_DEPTHWISE_CHANNELS channels over rows that are already
 * padded. Each pixel of a row is that many floats, and RN_DEPTHWISE_SLACK * stride more pixels can
 * be read after the last. The sink has a row for each output pixel. */
#define RN_DEPTHWISE_CHANNELS 32
#define RN_DEPTHWISE_SLACK 3
typedef struct {
    size_t outputs, size, stride, dilation;
} rn_sweep;
typedef struct {
    const float *const *rows;
    rn_sweep y, x;
    size_t channels;
    const float *weights; /* [y.size][x.size][RN_DEPTHWISE_CHANNELS] */
    bool integer;         /* sums are whole numbers, and go to the sink as int32 */
    rn_sink sink;
} rn_depthwise_job;

/* The same for a few pixels, whose windows are read where they lie. The sink has a row for each. */
typedef struct {
    const char *const *windows; /* the address of each one's first channel */
    size_t window_count;
    const ptrdiff_t *taps; /* bytes from there */
    size_t tap_count, channels;
    rn_type type; /* RN_F32, or bytes, whose sums go to the sink as int32 */
    int32_t zero;
    const float *weights; /* [blocks of channels][tap_count][RN_DEPTHWISE_CHANNELS] */
    rn_sink sink;
} rn_direct_depthwise_job;

/* Winograd's F(m x m, 3 x 3), for m = 2 or 4, evaluates polynomials at 0, infinity and these
 * points with either sign. They lose about a quarter of the precision that 1 and 2 would. */
#define RN_WINOGRAD_NEAR 0.625f
#define RN_WINOGRAD_FAR 1.5f

/* Transforms a tile of (m + 2)^2 pixels into as many rows, `pitch` apart. A NULL pixel is zeros.
 * `channels` is rounded up to whole vectors in the output. */
typedef void rn_winograd_input(float *out, size_t pitch, const float *const *pixels,
                               size_t channels);

/* Transforms (m + 2)^2 rows of whole vectors back into the first `height` x `width` pixels of a
 * tile. The sink has a row for each pixel of an image that is `image_width` wide. */
typedef struct {
    const float *in;
    size_t pitch, channels;
    size_t height, width, image_width;
    rn_sink sink;
} rn_winograd_tile;

/* Moves a matrix. Conversions between integers wrap, and floats round to nearest even. */
typedef struct {
    void *to;
    ptrdiff_t to_pitch;
    const void *from;
    ptrdiff_t from_pitch;
    size_t rows, columns; /* of the source */
    int32_t zero;         /* subtracted from an 8-bit source */
} rn_move_job;
typedef void rn_mover(const rn_move_job *job);
#define RN_MOVER_TYPES (RN_I32 + 1)

/* Turns dense int32 sums into bytes: clamp(scaled + zero, low, high), where `scaled` is
 * RN_EXPR_RESCALE or, without shifts, the sum times a float and rounded. */
typedef struct {
    const void *values;
    bool per_column; /* else there is one for all */
} rn_column_words;
typedef struct {
    uint8_t *out;
    ptrdiff_t pitch;
    const int32_t *sums;
    size_t rows, columns;
    rn_column_words multipliers, shifts;
    int32_t zero, low, high;
} rn_requantize_job;

/* Elementwise work on words, in whole groups: `count` is rounded up. Narrow integers are held as
 * int32, and bools as 0 or 1. The output may be an argument. */
#define RN_GROUP 32
typedef struct {
    const void *data;
    size_t step; /* bytes from one group to the next: 0 repeats the first */
} rn_lanes;
typedef void rn_lanewise(void *out, const rn_lanes *args, size_t count);

/* Operations beyond those of expressions, which make up casts and common pairs of terms. */
enum {
    RN_LANE_CLAMP = RN_EXPR_OP_COUNT, /* min(max(a, b), c), where b and c are not NaN */
    RN_LANE_MUL_ADD,                  /* a * b + c, rounded twice */
    RN_LANE_GATE,                     /* a * sigmoid(b) */
    RN_LANE_QUANTIZE,                 /* round(a / b) + c, cast to int32 */
    RN_LANE_CONVERT,                  /* to the other kind of word, as RN_EXPR_CAST */
    RN_LANE_NARROW, /* floats round to float16; integers sign-extend all but their top b bits */
    RN_LANE_OP_COUNT
};

typedef enum { RN_FOLD_SUM, RN_FOLD_MIN, RN_FOLD_MAX, RN_FOLD_COUNT } rn_fold_kind;

/* Combines non-empty grids of rows of words, column by column. */
typedef struct {
    void *out;
    const void *in;
    size_t counts[2];
    ptrdiff_t pitches[2];
    size_t columns;
    float divisor; /* of float sums */
    size_t grids;  /* each gives a dense row of the output */
    ptrdiff_t grid_step;
} rn_fold_job;

/* `count` lines of `length` floats each. Rows are dense. Columns lie side by side, with their
 * elements `pitch` apart in both tensors. */
typedef struct {
    float *out;
    const float *in;
    size_t count, length, pitch;
    bool log;      /* for softmax */
    bool centered; /* for norms, as are the rest */
    float epsilon;
    size_t group; /* this many neighbouring columns share their statistics, and divide `count` */
} rn_lines_job;

/* Finds the position of the extreme in each of `count` lines of words, laid out as above. NaN beats
 * any number. */
typedef struct {
    int32_t *out;
    const void *in;
    size_t count, length, pitch;
    bool integer, largest, last_wins;
} rn_extremes_job;

/* One step of one row of a recurrent cell; see ops/recurrent.h. Gates are `size` apart. */
typedef struct {
    const float *p, *q;
    const float *reset_bias; /* or NULL */
    float *hidden, *cell;
    size_t size;
    float cell_limit;
    bool reset_applied; /* a GRU's third q already comes from r * h */
} rn_cell_job;

struct rn_strip_weights;
struct rn_strip_job;

/* The gated delta rule (ops/gated_delta.h) works from these vectors for each token of a head. They
 * follow each other, and each has an element for each row of the state. */
enum {
    RN_DELTA_KEPT,   /* exp(g) */
    RN_DELTA_WRITE,  /* k */
    RN_DELTA_RECALL, /* exp(g) * k */
    RN_DELTA_READS,  /* scale * q, for each query head that reads the state */
};

/* Makes those vectors. A negative epsilon stands for no normalisation. */
typedef struct {
    float *vectors;
    const float *queries, *key;
    const float *decays; /* one for each row, or NULL for `decay` */
    size_t rows, readers;
    float decay, scale, query_epsilon, key_epsilon;
} rn_delta_token_job;

/* Takes one head's state through a few tokens, a strip of columns at a time. */
#define RN_DELTA_STRIP 32
typedef struct {
    const float *from;
    float *to;    /* may be `from` */
    float *strip; /* scratch for rows * RN_DELTA_STRIP */
    size_t rows, columns, readers, tokens;
    const float *vectors; /* of one token after the other */
    const float *betas;   /* one for each token, or NULL */
    const float *values;
    float *out; /* a token's readers follow each other */
    size_t value_pitch, out_pitch;
    const void *upcoming; /* as many bytes as the state has, worth fetching meanwhile */
} rn_delta_job;

/* out = bias + the sum over t of rows[t] * row t of the weights, then perhaps SiLU. */
typedef struct {
    float *out;
    const float *const *rows;
    const float *weights, *bias; /* the bias may be NULL */
    size_t taps, columns, weight_pitch;
    bool silu;
} rn_taps_job;

/* Attention works on panels: two vectors with a query in each lane, and a row of those for each of
 * a query's numbers. A panel has room for its rows rounded up to RN_MAX_LANES. This moves `count`
 * separate rows to lanes or back, times a scale for each lane. On the way back, a scale of zero
 * gives zeros whatever the panel holds. */
typedef struct {
    float *panel;
    float *const *rows;
    size_t count, columns;
    const float *scales;
} rn_panel_job;

/* Takes a block of `count` keys into the running attention of a panel of queries, or of one, whose
 * numbers are then plain vectors. `scores` has room for whole vectors. */
typedef struct {
    const float *queries; /* [width], already scaled */
    size_t query_count;
    const float *keys, *values;
    ptrdiff_t key_pitch, value_pitch;
    size_t count, width, value_width;
    const float *bias; /* [count], or NULL */
    bool bias_by_key;  /* all of a panel's queries share one */
    float softcap;
    int32_t first;               /* the number of the block's first key */
    const int32_t *from, *until; /* of a panel: the keys that each query sees */
    float *scores;               /* [count]; scratch */

    /* For one query: a run of keys and one of values that are worth fetching meanwhile. */
    const char *upcoming[2];
    size_t upcoming_bytes[2];

    /* So far: the largest score, the sum of exp(score - peak), and the values by those weights. */
    float *peaks, *totals, *sums;
} rn_attend_job;

/* Pairs are indexed by whether the words are integers. An entry is NULL where it has no meaning or
 * no vector form. */
typedef struct rn_cpu_kernels {
    const char *name;
    const struct rn_cpu_kernels *narrower; /* with half the lanes, or NULL */
    int lanes, tile_rows, panel_columns;
    bool splits_pairs; /* see rn_pair_position */
    rn_type row_bytes; /* RN_I8 or RN_U8 */

    void (*gemm[RN_WORDS_KINDS])(const rn_gemm_job *job); /* there are pairs or bytes, or both */
    void (*thin_gemm)(const rn_gemm_job *job);            /* of floats, with panels of one column */
    void (*grouped_gemm)(const rn_gemm_job *job);         /* of floats; see kernels/grouped.h */
    void (*depthwise)(const rn_depthwise_job *job);
    void (*direct_depthwise)(const rn_direct_depthwise_job *job);
    rn_winograd_input *winograd_input[2]; /* for m = 2 and 4 */
    void (*winograd_output[2])(const rn_winograd_tile *tile);
    void (*requantize)(const rn_requantize_job *job);

    /* For narrow weights (strip_jobs.h): makes a row for the product from `length` floats; the
     * product; and a panel for `gemm` of the columns from `first` on, which starts a vector. */
    void (*strip_prepare)(const struct rn_strip_weights *weights, const float *row, size_t length,
                          void *out);
    void (*strip_product)(const struct rn_strip_job *job);
    void (*strip_expand)(const struct rn_strip_weights *weights, size_t first, size_t columns,
                         float *panel);
    bool strips_take_int8;

    rn_mover *convert[RN_MOVER_TYPES][RN_MOVER_TYPES]; /* [from][to] */
    rn_mover *transpose;                               /* of words */
    rn_lanewise *lanewise[2][RN_LANE_OP_COUNT];        /* by the type of the last argument */
    void (*look_up)(uint8_t *out, const uint8_t *in, size_t count, const uint8_t table[256]);

    void (*fold_columns[2][RN_FOLD_COUNT])(const rn_fold_job *job);
    void (*fold_row[2][RN_FOLD_COUNT])(void *out, const void *in, size_t count); /* count > 0 */
    void (*row_extremes)(const rn_extremes_job *job);
    void (*column_extremes)(const rn_extremes_job *job);

    /* out = the sum over t of weights[t] times row positions[t] of a dense matrix. */
    void (*blend)(float *out, const float *in, size_t columns, const int32_t *positions,
                  const float *weights, size_t taps);

    void (*softmax_rows)(const rn_lines_job *job), (*softmax_columns)(const rn_lines_job *job);
    void (*norm_rows)(const rn_lines_job *job), (*norm_columns)(const rn_lines_job *job);

    void (*rows_to_panel)(const rn_panel_job *job), (*panel_to_rows)(const rn_panel_job *job);
    void (*attend_lanes)(const rn_attend_job *job), (*attend_one)(const rn_attend_job *job);

    void (*lstm)(const rn_cell_job *job), (*gru)(const rn_cell_job *job);
    void (*rnn_tanh)(const rn_cell_job *job), (*rnn_relu)(const rn_cell_job *job);
    void (*gru_reset)(const rn_cell_job *job); /* cell = r * h */

    void (*delta_token)(const rn_delta_token_job *job);
    void (*delta)(const rn_delta_job *job);
    void (*weigh_taps)(const rn_taps_job *job);
} rn_cpu_kernels;

/* Where a row of a panel keeps a column's first or second int16 or half: side by side, or split, so
 * that the first ones of eight columns fill a vector. */
static inline int64_t rn_pair_position(const rn_cpu_kernels *kernels, int64_t column,
                                       int64_t second)
{
    return kernels->splits_pairs ? column / 8 * 16 + second * 8 + column % 8 : column * 2 + second;
}

/* The most columns that a norm's group may have. */
#define RN_MAX_NORM_GROUP 256

extern const rn_cpu_kernels rn_plain_kernels, rn_avx2_kernels, rn_avx512_kernels, rn_neon_kernels;

/* Adds to a copy of the NEON table what needs Armv8.2's dot products and half arithmetic. */
void rn_neon_add_dot_kernels(rn_cpu_kernels *kernels);

/* The tables that this processor can run, from plain C upwards; NULL after the last. */
const rn_cpu_kernels *rn_cpu_kernels_at(int level);

#endif

/* fft.c: Fourier transforms in float32, of four signals side by side.
 *
 * It is Stockham's algorithm, as in ops/fft.c, with butterflies for the factors 2 and 4. Every
 * instruction set has vectors of four, and a stream seldom has more signals, so one copy serves. */
#include "ops/fft.h"

#include <math.h>

#include "cpu/drivers.h"
#include "cpu/move.h"

enum { SIGNALS = 4, MAX_LENGTH = 1 << 16 };

typedef float quad __attribute__((vector_size(SIGNALS * sizeof(float))));

typedef struct {
    quad re, im;
} phasors;

typedef struct {
    float re, im;
} root;

/* An item is SIGNALS signals. */
typedef struct {
    int in, out;
    int64_t signals, length;
    bool inverse;
    const root *roots; /* e^(-2 pi i k / length) */
    rn_cpu_private buffers;
} fft_state;

/* A pass splits each of `lanes` interleaved transforms into `radix` of the length `shorter`. */
typedef struct {
    phasors *to;
    const phasors *from;
    const root *roots;
    int64_t lanes, radix, shorter;
} pass;

static inline phasors add(phasors a, phasors b)
{
    return (phasors){a.re + b.re, a.im + b.im};
}

static inline phasors subtract(phasors a, phasors b)
{
    return (phasors){a.re - b.re, a.im - b.im};
}

static inline phasors turn(phasors a, root by)
{
    return (phasors){a.re * by.re - a.im * by.im, a.re * by.im + a.im * by.re};
}

static void split_in_two(pass p)
{
    const int64_t apart = p.lanes * p.shorter;
    for (int64_t start = 0; start < apart; start += p.lanes) {
        const root first = p.roots[start];
        for (int64_t i = start; i < start + p.lanes; i++) {
            phasors a = p.from[i], b = p.from[i + apart], *to = p.to + start + i;
            to[0] = add(a, b);
            to[p.lanes] = turn(subtract(a, b), first);
        }
    }
}

static void split_in_four(pass p)
{
    const int64_t apart = p.lanes * p.shorter;
    for (int64_t start = 0; start < apart; start += p.lanes) {
        const root first = p.roots[start], second = p.roots[2 * start], third = p.roots[3 * start];
        for (int64_t i = start; i < start + p.lanes; i++) {
            const phasors *from = p.from + i;
            phasors even = add(from[0], from[2 * apart]), odd = add(from[apart], from[3 * apart]);
            phasors even_gap = subtract(from[0], from[2 * apart]);
            phasors odd_gap = subtract(from[apart], from[3 * apart]);
            phasors quarter_turned = {odd_gap.im, -odd_gap.re}, *to = p.to + 3 * start + i;
            to[0] = add(even, odd);
            to[p.lanes] = turn(add(even_gap, quarter_turned), first);
            to[2 * p.lanes] = turn(subtract(even, odd), second);
            to[3 * p.lanes] = turn(subtract(even_gap, quarter_turned), third);
        }
    }
}

static void split_in_any(pass p)
{
    const int64_t apart = p.lanes * p.shorter, length = apart * p.radix;
    for (int64_t start = 0; start < apart; start += p.lanes) {
        for (int64_t r = 0; r < p.radix; r++) {
            for (int64_t lane = 0; lane < p.lanes; lane++) {
                phasors sum = {{0}};
                for (int64_t k = 0, angle = start * r; k < p.radix; k++) {
                    sum = add(sum, turn(p.from[start + lane + k * apart], p.roots[angle]));
                    angle += apart * r;
                    angle -= angle >= length ? length : 0;
                }
                p.to[start * p.radix + r * p.lanes + lane] = sum;
            }
        }
    }
}

static int64_t next_radix(int64_t length)
{
    return length % 4 == 0 ? 4 : rn_smallest_factor(length);
}

/* Returns whichever of the two arrays ends up with the result. */
static const phasors *transform(const fft_state *s, phasors *signal, phasors *spare)
{
    for (int64_t lanes = 1, radix; lanes < s->length; lanes *= radix) {
        radix = next_radix(s->length / lanes);
        pass p = {spare, signal, s->roots, lanes, radix, s->length / lanes / radix};
        (radix == 4 ? split_in_four : radix == 2 ? split_in_two : split_in_any)(p);
        spare = signal;
        signal = p.to;
    }
    return signal;
}

/* The inverse is the same transform with the two parts swapped before and after. */
static void transform_signals(const void *state, const rn_cpu_range *range)
{
    const fft_state s = *(const fft_state *)state;
    const int re = s.inverse, im = !s.inverse;
    const float divisor = s.inverse ? (float)s.length : 1;
    phasors *buffer = rn_cpu_own(range, s.buffers);
    for (int64_t item = range->first; item < range->end; item++) {
        int64_t at[SIGNALS]; /* the last signal is repeated to fill the vectors */
        for (int k = 0; k < SIGNALS; k++)
            at[k] = rn_min_i64(item * SIGNALS + k, s.signals - 1) * s.length * 2;

        const float *in = rn_cpu_at(range, s.in);
        for (int64_t i = 0; i < s.length; i++, in += 2)
            buffer[i] = (phasors){{in[at[0] + re], in[at[1] + re], in[at[2] + re], in[at[3] + re]},
                                  {in[at[0] + im], in[at[1] + im], in[at[2] + im], in[at[3] + im]}};
        const phasors *result = transform(&s, buffer, buffer + s.length);

        float *out = rn_cpu_at(range, s.out);
        for (int64_t i = 0; i < s.length; i++, out += 2) {
            const phasors y = {result[i].re / divisor, result[i].im / divisor};
            for (int k = 0; k < SIGNALS; k++)
                out[at[k] + re] = y.re[k], out[at[k] + im] = y.im[k];
        }
    }
}

static const root *list_roots(rn_cpu_draft *d, int64_t length)
{
    root *roots = rn_draft_alloc(d->draft, (size_t)length * sizeof *roots);
    for (int64_t i = 0; roots && i < length; i++) {
        double angle = -RN_TWO_PI * (double)i / (double)length;
        roots[i] = (root){(float)cos(angle), (float)sin(angle)};
    }
    return roots;
}

bool rn_cpu_fft(rn_cpu_draft *d)
{
    enum { CYCLES_TO_MOVE = 12 }; /* for each element, as are about the radices of its passes */
    rn_value *x = d->node->in[0];
    fft_state s = {.length = rn_dim(x, -2),
                   .inverse = ((const rn_fft_attrs *)d->node->attrs)->inverse};
    if (s.length > MAX_LENGTH)
        return false;
    s.signals = rn_count(x) / s.length / 2;
    int64_t items = rn_ceil_div(s.signals, SIGNALS), cycles = CYCLES_TO_MOVE;
    for (int64_t rest = s.length; rest > 1; rest /= next_radix(rest))
        cycles += next_radix(rest);

    rn_cpu_begin(d, "butterflies");
    s.roots = list_roots(d, s.length);
    s.in = rn_cpu_read_words(d, x);
    s.out = rn_cpu_write_words(d, d->node->out[0]);
    s.buffers = rn_cpu_private_scratch(d, 2 * s.length * (int64_t)sizeof(phasors));
    rn_cpu_phase(d, transform_signals, &s, sizeof s, items,
                 (double)items * (double)s.length * (double)cycles);
    rn_cpu_narrow_output(d, d->node->out[0], s.out);
    return true;
}

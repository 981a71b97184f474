/* ceiling.c: as many float multiply-adds as one core can do. bench/cpu.py compiles and times it. */
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

#ifdef __aarch64__
#define SUMS 24
#else
#define SUMS 12
#endif

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

double multiply_add(long rounds, float factor, float *result);

/* Returns the number of operations. The sums are enough to hide each other's latency. */
double multiply_add(long rounds, float factor, float *result)
{
    vector sums[SUMS], scale = factor - (vector){0};
    for (int i = 0; i < SUMS; i++)
        sums[i] = scale + (float)i;
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < SUMS; i++)
            sums[i] = sums[i] * scale + scale;
    }
    for (int i = 0; i < SUMS * LANES; i++)
        *result += sums[i / LANES][i % LANES];
    return 2.0 * LANES * SUMS * (double)rounds;
}

/* threads.h: what the simulated driver gives to a running kernel. */
#ifndef SIMULATOR_THREADS_H
#define SIMULATOR_THREADS_H

enum { WARP_LANES = 32, SHARE_WORDS = 8 };

typedef struct {
    unsigned x, y, z;
} simulated_index;

typedef struct {
    unsigned words[SHARE_WORDS];
} simulated_share;

typedef struct {
    simulated_index thread, block;
    int has_waited; /* for the launches before this one */
} simulated_thread;

extern simulated_thread *simulated_self;

/* cp.async: `bytes` of 16 come from memory and the rest are zero. A copy arrives as late as it may.
 */
void simulated_copy(unsigned to, const void *from, unsigned bytes);
void simulated_end_copies(void);
void simulated_await_copies(unsigned latest);

/* cp.async.bulk, one at a time for each mbarrier. These too arrive as late as they may. */
void simulated_make_signal(unsigned signal);
void simulated_bulk_copy(unsigned to, const void *from, unsigned bytes, unsigned signal);
void simulated_await_signal(unsigned signal, unsigned parity);

void *simulated_local(unsigned address);

/* Returns once all threads of the block have called it. */
void simulated_barrier(void);

/* Returns once all lanes of the warp have called it, with what each of them gave. */
const simulated_share *simulated_gather(simulated_share mine);

#endif

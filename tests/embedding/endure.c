/* endure.c: repeats one piece of work, to show whether the process grows.
 *
 *     endure all|player|step COUNT SCRIPT...
 *
 * The piece is to open, play and close everything; the same for a player alone, on a model and a
 * device that stay; or one step of a stream. After a tenth of them and at the end, prints a line of
 * the bytes on the heap, the bytes mapped, the threads and the open files. */
#define _DEFAULT_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "script.h"

typedef struct {
    script s;
    stage shared;
    player p;
    array_list wanted;
    rn_tensor output;
} life;

static void print_holdings(void)
{
    char pages[32] = "";
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (!sizes || !fgets(pages, sizeof pages, sizes))
        give_up("cannot read /proc/self/statm");
    fclose(sizes);
    struct mallinfo2 heap = mallinfo2();
    printf("%zu %ld %d %d\n", heap.uordblks + heap.hblkhd, strtol(pages, NULL, 10) * getpagesize(),
           count_entries("/proc/self/task"), count_entries("/proc/self/fd"));
}

static void cycle_all(life *l)
{
    array_list got = play_afresh(&l->s);
    require_same(&got, &l->wanted);
    array_list_free(&got);
}

static void cycle_player(life *l)
{
    player p;
    array_list got = {0};
    require_ok(player_open(&l->s, &l->shared, &p));
    require_ok(play(&l->s, &l->shared, &p, &got));
    require_same(&got, &l->wanted);
    array_list_free(&got);
    player_close(&p);
}

/* The model has one input and one output, and the first feed is one step long. */
static void step(life *l)
{
    if (!l->p.stream) {
        require_ok(player_open(&l->s, &l->shared, &l->p));
        const rn_stream_port *port = rn_stream_output(l->p.stream, 0);
        require_ok(array_new(&l->wanted.arena, port->type, port->rank, port->shape, &l->output));
    }
    int64_t pulled;
    require_ok(rn_stream_push(l->p.stream, 0, 0, &l->s.feeds[0].arrays[0].array));
    require_ok(rn_stream_pull(l->p.stream, 0, 0, &l->output, &pulled));
}

int main(int count, char **words)
{
    if (count < 3)
        give_up("usage: endure all|player|step COUNT SCRIPT...");
    void (*piece)(life *) = strcmp(words[1], "all") == 0      ? cycle_all
                            : strcmp(words[1], "player") == 0 ? cycle_player
                                                              : step;
    setvbuf(stdout, NULL, _IONBF, 0); /* or its buffer would count as growth */
    long total = strtol(words[2], NULL, 10);
    life l = {script_read(count - 3, words + 3)};
    l.wanted = play_afresh(&l.s);
    if (piece != cycle_all)
        require_ok(stage_open(&l.s, &l.shared));
    for (long done = 1; done <= total; done++) {
        piece(&l);
        if (done == total / 10 || done == total)
            print_holdings();
    }
    player_close(&l.p);
    stage_close(&l.shared);
    array_list_free(&l.wanted);
    script_free(&l.s);
    return 0;
}

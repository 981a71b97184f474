/* threads.c: plays a script on eight threads at once, which share one model and one device.
 *
 *     threads SCRIPT...
 *
 * Each thread opens and closes several players, so that some plan, pack and compile while others
 * run or let go. */
#include <pthread.h>

#include "script.h"

enum { THREADS = 8, PLAYERS_EACH = 3, PLAYS_EACH = 2 };

typedef struct {
    const script *s;
    const array_list *wanted;
    stage shared;
} task;

static void *work(void *context)
{
    const task *t = context;
    array_list got = {0};
    for (int i = 0; i < PLAYERS_EACH; i++) {
        player p;
        require_ok(player_open(t->s, &t->shared, &p));
        for (int k = 0; k < PLAYS_EACH; k++) {
            require_ok(play(t->s, &t->shared, &p, &got));
            require_same(&got, t->wanted);
        }
        player_close(&p);
    }
    array_list_free(&got);
    return NULL;
}

int main(int count, char **words)
{
    script s = script_read(count - 1, words + 1);
    array_list wanted = play_afresh(&s);
    task t = {&s, &wanted};
    require_ok(stage_open(&s, &t.shared));

    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, work, &t) != 0)
            give_up("cannot start a thread");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    stage_close(&t.shared);
    array_list_free(&wanted);
    script_free(&s);
    return 0;
}

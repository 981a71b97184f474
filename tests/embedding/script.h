/* script.h: what an application does with a model, as the programs in this folder play it.
 * tests/python/test_embedding.py writes the files, and ends each program's arguments with
 *
 *     MODEL DEVICE [OPTION=VALUE]... INPUTS.npz...
 *
 * Each archive is one run of a session or, if `axes` is among the options, one push to a stream. */
#ifndef RN_TESTS_EMBEDDING_SCRIPT_H
#define RN_TESTS_EMBEDDING_SCRIPT_H

#include "formats/npz.h"

typedef struct {
    rn_arena arena;
    npz_member *arrays;
    size_t count;
} array_list;

typedef struct {
    const char *model, *device;
    char **options; /* each a name, a NUL and a value */
    int option_count, feed_count;
    array_list *feeds;
    bool is_stream;

    /* If set, these surround each call that can fail. `leave` says whether to make it again. */
    void (*enter)(void);
    bool (*leave)(rn_status status, const char *call);
} script;

/* What sessions and streams may share. */
typedef struct {
    rn_model *model;
    rn_device *device;
} stage;

/* One session or stream. */
typedef struct {
    rn_session *session;
    rn_stream *stream;
} player;

/* Prints the message and ends the process. */
_Noreturn void give_up(const char *format, ...) RN_PRINTF(1, 2);
void require_ok(rn_status status);

int count_entries(const char *folder);

script script_read(int count, char **words);
void script_free(script *s);

/* Whatever the outcome, the caller closes what these were to fill. */
rn_status stage_open(const script *s, stage *out);
rn_status player_open(const script *s, const stage *shared, player *out);
void stage_close(stage *shared);
void player_close(player *p);

/* Resets the player and takes it through the feeds. `results` gets copies of all outputs in place
 * of what it held. */
rn_status play(const script *s, const stage *shared, const player *p, array_list *results);

/* Opens all, plays once and closes all. */
array_list play_afresh(const script *s);

/* Floats may differ by rounding, as they do between kernels. */
void require_same(const array_list *got, const array_list *wanted);

void array_list_free(array_list *list);

#endif

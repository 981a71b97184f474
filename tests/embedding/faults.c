/* faults.c: plays a script over and over, failing the first, second, third... chance of one kind.
 *
 *     faults system|arena|places|driver once|lasting SCRIPT...
 *
 * A lasting fault also fails each later chance, until the library returns. A call that fails must
 * say why, and is then made again. Now it has to succeed, or to ask for a reset. Either way the
 * results must be the right ones, and nothing may be left once the handles are freed.
 *
 * Prints how many faults there were, and how many of them came back as errors. FIRST_FAULT in the
 * environment skips so many, and `strike` is the place for a debugger's breakpoint. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "faults.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const kind_names[FAULT_KINDS] = {"system", "arena", "places", "driver"};

static fault_kind chosen_kind;
static bool is_lasting, has_hidden_cause;
static long victim, errors;
static atomic_long chances;
static atomic_bool is_armed, has_struck;

__attribute__((noinline)) static void strike(void)
{
    has_struck = true;
}

bool fault_strikes(fault_kind kind)
{
    if (kind != chosen_kind || !is_armed)
        return false;
    long chance = chances++;
    if (chance < victim || (chance > victim && !is_lasting))
        return false;
    strike();
    return true;
}

static void enter(void)
{
    rn_set_error("a stale message");
    is_armed = !has_struck;
}

static bool leave(rn_status status, const char *call)
{
    bool struck_here = is_armed && has_struck;
    is_armed = false;
    if (status == RN_OK || !struck_here)
        return false;
    const char *message = rn_last_error();
    bool names_cause = chosen_kind == FAULT_DRIVER
                           ? status == RN_ERR_DEVICE && *message && !strstr(message, "stale")
                           : status == RN_ERR_MEMORY && strstr(message, "memory");
    if (!names_cause)
        fprintf(stderr, "FIRST_FAULT=%ld: %.*s hides the cause: status %d, \"%s\"\n", victim,
                (int)strcspn(call, "("), call, status, message);
    has_hidden_cause |= !names_cause;
    errors++;
    return true;
}

static void run_trial(const script *s, const array_list *wanted)
{
    long blocks = blocks_alive(), objects = driver_objects_alive();
    stage shared;
    player p;
    array_list got = {0};
    require_ok(stage_open(s, &shared));
    require_ok(player_open(s, &shared, &p));
    rn_status status = play(s, &shared, &p, &got);
    if (status != RN_OK && has_struck && strstr(rn_last_error(), "reset"))
        status = play(s, &shared, &p, &got);
    require_ok(status);
    require_same(&got, wanted);
    array_list_free(&got);
    stage_close(&shared);
    player_close(&p);

    if (blocks_alive() != blocks || driver_objects_alive() != objects)
        give_up("leaked %ld blocks and %ld objects of the driver", blocks_alive() - blocks,
                driver_objects_alive() - objects);
}

static char trial_note[64];

static void say_which_trial(int signal_number)
{
    (void)!write(STDERR_FILENO, trial_note, strlen(trial_note));
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

int main(int count, char **words)
{
    while (count > 2 && chosen_kind < FAULT_KINDS && strcmp(words[1], kind_names[chosen_kind]) != 0)
        chosen_kind++;
    if (count <= 2 || chosen_kind == FAULT_KINDS)
        give_up("usage: faults system|arena|places|driver once|lasting SCRIPT...");
    is_lasting = strcmp(words[2], "lasting") == 0;
    script s = script_read(count - 3, words + 3);
    array_list wanted = play_afresh(&s);

    signal(SIGABRT, say_which_trial);
    signal(SIGSEGV, say_which_trial);
    int files = count_entries("/proc/self/fd");
    s.enter = enter;
    s.leave = leave;
    const char *first = getenv("FIRST_FAULT");
    for (victim = first ? strtol(first, NULL, 10) : 0;; victim++) {
        snprintf(trial_note, sizeof trial_note, "FIRST_FAULT=%ld repeats this\n", victim);
        chances = 0;
        forget_places();
        has_struck = false;
        run_trial(&s, &wanted);
        if (!has_struck)
            break;
    }
    if (count_entries("/proc/self/fd") != files)
        give_up("leaked a file descriptor");
    printf("%ld %ld\n", victim, errors);
    array_list_free(&wanted);
    script_free(&s);
    return has_hidden_cause;
}

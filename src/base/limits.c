/* limits.c: the names and defaults of the limits, and the words of a refusal. */
#include "base/limits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Any larger limit means none, and this one leaves room for sums. */
#define LARGEST ((int64_t)1 << 56)

static const struct {
    char name[9], unit[11];
    int64_t usual;
} table[RN_LIMIT_COUNT] = {
    [RN_LIMIT_MEMORY] = {"memory", "bytes", (int64_t)16 << 30},
    [RN_LIMIT_NESTING] = {"nesting", "levels", 64},
    [RN_LIMIT_NODES] = {"nodes", "nodes", 250000},
    [RN_LIMIT_TRIPS] = {"trips", "trips", 1000000},
    [RN_LIMIT_UNPACKED] = {"unpacked", "bytes", (int64_t)48 << 20},
    [RN_LIMIT_WORK] = {"work", "operations", LARGEST},
};

/* 0 if `text` is no positive amount. */
static int64_t read_amount(const char *text)
{
    static const char suffixes[] = "KMG";
    char *end;
    int64_t amount = rn_clamp_i64(strtoll(text, &end, 10), 0, LARGEST);
    if (!*end)
        return amount;
    const char *suffix = strchr(suffixes, *end);
    if (!suffix || end[1])
        return 0;
    int shift = 10 * (int)(suffix - suffixes + 1);
    return rn_min_i64(amount, LARGEST >> shift) << shift;
}

bool rn_limits_parse(rn_limits *limits, const char *text)
{
    for (int i = 0; i < RN_LIMIT_COUNT; i++) {
        size_t length = strlen(table[i].name);
        if (strncmp(text, table[i].name, length) != 0 || text[length] != '=')
            continue;
        int64_t amount = read_amount(text + length + 1);
        if (amount > 0)
            limits->most[i] = amount;
        return amount > 0;
    }
    return false;
}

void rn_limits_fill_defaults(rn_limits *limits)
{
    for (int i = 0; i < RN_LIMIT_COUNT; i++)
        if (limits->most[i] == 0)
            limits->most[i] = table[i].usual;
}

rn_status rn_limit_check(const rn_limits *limits, rn_limit limit, double amount, const char *what)
{
    if (!limits || amount <= (double)limits->most[limit])
        return RN_OK;
    bool is_size = limit == RN_LIMIT_MEMORY || limit == RN_LIMIT_UNPACKED;
    return rn_fail(is_size ? RN_ERR_MEMORY : RN_ERR_UNSUPPORTED,
                   "%s more than %" PRId64 " %s; to allow that, set the option 'limits' to %s=N",
                   what, limits->most[limit], table[limit].unit, table[limit].name);
}

rn_status rn_limit_check_derived(const rn_limits *limits, rn_limit limit, double bytes,
                                 const char *what)
{
    return limits ? rn_limit_check(limits, limit, bytes - (double)limits->allowance, what) : RN_OK;
}

/* runtime.c: sends messages, and keeps count of references, pools and broken rules. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "runtime.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SELECTORS 256
#define MAX_POOLED 1024
#define REPORT_BYTES 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object *newest;
static char complaints[REPORT_BYTES];
static char *selectors[MAX_SELECTORS];

/* A pool starts with a NULL. */
static _Thread_local object *pooled[MAX_POOLED];
static _Thread_local int pooled_count;

void lock_runtime(void)
{
    pthread_mutex_lock(&lock);
}

void unlock_runtime(void)
{
    pthread_mutex_unlock(&lock);
}

uintptr_t complain(const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!strstr(complaints, line)) {
        size_t used = strlen(complaints);
        snprintf(complaints + used, sizeof complaints - used, "%s\n", line);
    }
    return 0;
}

bool has_fault(const char *name)
{
    const char *fault = getenv("METAL_DOUBLE_FAULT");
    return fault && strcmp(fault, name) == 0;
}

/* ---- References ---- */

void *new_object(const object_class *isa)
{
    object *made = calloc(1, isa->size);
    if (!made)
        abort();
    *made = (object){isa, 1, newest};
    return newest = made;
}

void *retain(void *any)
{
    if (any)
        ((object *)any)->references++;
    return any;
}

void release(void *any)
{
    object *self = any;
    if (self && self->references == 0)
        complain("%s was released once too often", self->isa->name);
    else if (self && --self->references == 0 && self->isa->destroy)
        self->isa->destroy(self);
}

void *autorelease(void *any)
{
    if (any && (pooled_count == 0 || pooled_count == MAX_POOLED))
        complain("%s was autoreleased without a pool, or in a full one",
                 ((object *)any)->isa->name);
    else if (any)
        pooled[pooled_count++] = any;
    return any;
}

void *checked(object *given, const object_class *isa)
{
    if (given && given->isa == isa && given->references > 0)
        return given;
    complain("an argument is not a living %s", isa->name);
    return NULL;
}

/* ---- Foundation ---- */

// NOLINTBEGIN(misc-unused-parameters): every method has the same signature

typedef struct {
    object base;
    object *item;
} holder;

static void destroy_string(object *self)
{
    free(((string *)self)->text);
}

static void destroy_holder(object *self)
{
    release(((holder *)self)->item);
}

/* The characters belong to the pool, not to the string. */
static uintptr_t characters(object *self, va_list arguments)
{
    return (uintptr_t)((string *)make_string(((string *)self)->text))->text;
}

static uintptr_t string_with_characters(object *self, va_list arguments)
{
    return (uintptr_t)make_string(va_arg(arguments, const char *));
}

static uintptr_t description(object *self, va_list arguments)
{
    return (uintptr_t)((holder *)self)->item;
}

static uintptr_t item_count(object *self, va_list arguments)
{
    return ((holder *)self)->item != NULL;
}

static uintptr_t item_at(object *self, va_list arguments)
{
    object *item = ((holder *)self)->item;
    return item && va_arg(arguments, size_t) == 0 ? (uintptr_t)item
                                                  : complain("an index is beyond an NSArray");
}

// NOLINTEND(misc-unused-parameters)

const object_class string_class = {"NSString", sizeof(string),
                                   (const method_entry[]){{"UTF8String", characters}, {0}},
                                   destroy_string};

static const object_class string_metaclass = {
    "the class NSString", 0,
    (const method_entry[]){{"stringWithUTF8String:", string_with_characters}, {0}}};

static const object_class error_class = {
    "NSError", sizeof(holder), (const method_entry[]){{"localizedDescription", description}, {0}},
    destroy_holder};

static const object_class array_class = {
    "NSArray", sizeof(holder),
    (const method_entry[]){{"count", item_count}, {"objectAtIndex:", item_at}, {0}},
    destroy_holder};

object *make_string(const char *text)
{
    string *made = new_object(&string_class);
    made->text = strdup(text);
    return autorelease(made);
}

object *make_error(const char *text)
{
    holder *made = new_object(&error_class);
    made->item = retain(make_string(text));
    return autorelease(made);
}

object *new_array(object *item)
{
    holder *made = new_object(&array_class);
    made->item = item;
    return &made->base;
}

/* ---- The runtime's functions ---- */

object *objc_getClass(const char *name)
{
    static object string_class_object = {&string_metaclass, INT_MAX / 2};
    if (strcmp(name, "NSString") == 0)
        return &string_class_object;
    if (strcmp(name, "MTLCompileOptions") == 0)
        return &options_class_object;
    lock_runtime();
    complain("there is no class %s", name);
    unlock_runtime();
    return NULL;
}

/* As on a Mac, any name will do until it is sent. */
char **sel_registerName(const char *name)
{
    lock_runtime();
    char **slot = selectors;
    while (*slot && strcmp(*slot, name) != 0) {
        if (++slot == selectors + MAX_SELECTORS)
            abort();
    }
    if (!*slot)
        *slot = strdup(name);
    unlock_runtime();
    return slot;
}

static uintptr_t send(object *self, const char *selector, va_list arguments)
{
    if (self->references == 0)
        return complain("%s was sent to a destroyed %s", selector, self->isa->name);
    if (strcmp(selector, "retain") == 0)
        return (uintptr_t)retain(self);
    if (strcmp(selector, "release") == 0) {
        release(self);
        return 0;
    }
    for (const method_entry *entry = self->isa->methods; entry->selector; entry++) {
        if (strcmp(entry->selector, selector) == 0)
            return entry->run(self, arguments);
    }
    return complain("%s does not know the selector %s", self->isa->name, selector);
}

/* Callers use each method's own prototype. On Linux those pass arguments as a variadic call does.
 */
uintptr_t objc_msgSend(object *self, char **selector, ...)
{
    if (!self)
        return 0;
    va_list arguments;
    va_start(arguments, selector);
    lock_runtime();
    uintptr_t result = send(self, *selector, arguments);
    unlock_runtime();
    va_end(arguments);
    return result;
}

object **objc_autoreleasePoolPush(void)
{
    if (pooled_count == MAX_POOLED) /* pools are not being popped */
        abort();
    pooled[pooled_count] = NULL;
    return &pooled[pooled_count++];
}

void objc_autoreleasePoolPop(object **pool)
{
    lock_runtime();
    if (pool < pooled || pool >= pooled + pooled_count || *pool)
        complain("a pool was popped twice, or by another thread");
    else
        while (pooled + pooled_count > pool)
            release(pooled[--pooled_count]);
    unlock_runtime();
}

/* ---- For tests ---- */

/* A line for each rule that was broken since the last call. With `leaks`, also one for each class
 * that has living objects, which are then left out of later reports. */
const char *metal_double_report(bool leaks)
{
    static char report[REPORT_BYTES];
    lock_runtime();
    for (; leaks && newest; newest = newest->older) {
        if (newest->references > 0)
            complain("%s was leaked", newest->isa->name);
    }
    if (pooled_count > 0)
        complain("a pool was never popped");
    memcpy(report, complaints, sizeof report);
    complaints[0] = '\0';
    unlock_runtime();
    return report;
}

/* For programs that never ask. */
__attribute__((destructor)) static void report_at_exit(void)
{
    const char *report = metal_double_report(true);
    if (*report) {
        fprintf(stderr, "The Metal double found that:\n%s", report);
        fflush(NULL);
        _Exit(EXIT_FAILURE);
    }
}

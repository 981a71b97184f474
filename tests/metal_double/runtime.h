/* runtime.h: a test double of the Objective-C runtime, with just enough of Foundation.
 *
 * It shares no declaration with the driver, so that a slip in one shows against the other. One lock
 * is held while any method runs. */
#ifndef METAL_DOUBLE_RUNTIME_H
#define METAL_DOUBLE_RUNTIME_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct object object;

/* Gives an object, a pointer or a number, or 0 for nothing. */
typedef uintptr_t method(object *self, va_list arguments);

typedef struct {
    const char *selector;
    method *run;
} method_entry;

typedef struct {
    const char *name;
    size_t size;
    const method_entry *methods;   /* ends with a NULL selector */
    void (*destroy)(object *self); /* optional */
} object_class;

/* The first member of each object. Its memory is never reused, so that late messages are seen. */
struct object {
    const object_class *isa;
    int references; /* 0 once it is destroyed */
    object *older;
};

void lock_runtime(void);
void unlock_runtime(void);

/* These take NULL too. */
void *new_object(const object_class *isa);
void *retain(void *any);
void release(void *any);
void *autorelease(void *any);

/* Notes a broken rule, for which a Mac would end the program or worse. Gives 0. */
uintptr_t complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The next argument, if it is a living object of that class; otherwise NULL and a complaint. */
#define TAKE(arguments, isa) checked(va_arg(arguments, object *), &(isa))
void *checked(object *given, const object_class *isa);

/* Whether the variable METAL_DOUBLE_FAULT asks for this misbehaviour. */
bool has_fault(const char *name);

typedef struct {
    object base;
    char *text;
} string;

extern const object_class string_class;

/* These are autoreleased. */
object *make_string(const char *text);
object *make_error(const char *text);

/* Takes over `item`, which is its only one, or NULL. */
object *new_array(object *item);

/* The class object of MTLCompileOptions, from device.c. */
extern object options_class_object;

#endif

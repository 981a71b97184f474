/* symbols.h: binds a vendor library's functions, which a driver lists once as
 * X(result, name, (parameters)).
 *
 * Such a list is written with the vendor's own type names, so that a test can hold it against the
 * vendor's header. */
#ifndef RN_GPU_SYMBOLS_H
#define RN_GPU_SYMBOLS_H

#include "base/system.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations */

/* For a list of constants, X(name, value). */
#define RN_CONSTANT_ENUMERATOR(name, value) name = value,

/* Declares a member of a struct of functions. */
#define RN_SYMBOL_FIELD(result, name, parameters) result(*name) parameters;

/* Sets that member of `api` from `library`, and points `missing` at the name if it is absent. */
#define RN_SYMBOL_BIND(result, name, parameters) \
    api->name = (result(*) parameters)rn_find_symbol(library, #name, &missing);

/* NOLINTEND(bugprone-macro-parentheses) */

static inline rn_function rn_find_symbol(rn_dylib *library, const char *name, const char **missing)
{
    rn_function function = rn_dylib_find(library, name);
    if (!function)
        *missing = name;
    return function;
}

#endif

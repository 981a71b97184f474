/* type.h: element types, and access to one element of any of them. */
#ifndef RN_GRAPH_TYPE_H
#define RN_GRAPH_TYPE_H

#include "base/common.h"
#include "runnel.h"

#define RN_TYPE_COUNT (RN_U2 + 1)

typedef uint32_t rn_type_set;

static inline rn_type_set rn_only_type(rn_type type)
{
    return (rn_type_set)1 << type;
}

bool rn_type_is_float(rn_type type);   /* of any width; not complex */
bool rn_type_is_integer(rn_type type); /* of any width; not bool */
bool rn_type_is_signed(rn_type type);  /* a signed integer */

static inline bool rn_type_is_byte(rn_type type)
{
    return type == RN_I8 || type == RN_U8;
}

/* Whether it is a float, an integer or bool. */
bool rn_type_is_real(rn_type type);

/* Whether the types are equal, or are both among RN_F32, RN_F16 and RN_BF16. */
bool rn_types_mix(rn_type a, rn_type b);

/* The bits that carry the value: 4 for RN_I4, 1 for RN_BOOL. */
int rn_type_bits(rn_type type);

/* The type that arithmetic is done in: RN_F32 for narrower floats, RN_I8 or RN_U8 for narrower
 * integers, else the type itself. */
rn_type rn_compute_type(rn_type type);

/* The 64-bit type that holds every value of a real type: RN_F64, RN_U64 for itself, or RN_I64. */
rn_type rn_wide_type(rn_type type);

/* The range of an integer type or bool. RN_U64's maximum is given as INT64_MAX. */
int64_t rn_type_min(rn_type type);
int64_t rn_type_max(rn_type type);

/* The largest finite value of a float type. */
double rn_type_largest(rn_type type);

/* Element `index` of aligned `data` of any real type, converted as RN_EXPR_CAST converts. As an
 * integer, RN_U64 keeps its bits. */
double rn_load_float(rn_type type, const void *data, int64_t index);
int64_t rn_load_int(rn_type type, const void *data, int64_t index);
void rn_store_float(rn_type type, void *data, int64_t index, double value);
void rn_store_int(rn_type type, void *data, int64_t index, int64_t value);

/* Converts `count` aligned elements in the same way. Equal types, real or not, are copied. */
void rn_convert(rn_type to_type, void *to, rn_type from_type, const void *from, int64_t count);

/* The address of element `index`. Like strchr, it drops `const`. */
static inline void *rn_element(rn_type type, const void *data, int64_t index)
{
    return (char *)data + index * (int64_t)rn_type_size(type);
}

#endif

/* move.h: phases that copy strided blocks between operands, and that bring values to words. */
#ifndef RN_CPU_MOVE_H
#define RN_CPU_MOVE_H

#include "cpu/draft.h"

/* Strided elements of an operand. */
typedef struct {
    int operand;
    rn_type type;
    int64_t offset;
    int64_t strides[RN_MAX_RANK];
} rn_cpu_view;

rn_cpu_view rn_cpu_dense(int operand, rn_type type, const rn_shape *shape);

/* Reads a float as words. If a strided copy makes it for this step alone, reads that copy's input
 * instead. */
rn_cpu_view rn_cpu_read_through(rn_cpu_draft *d, rn_value *value);

/* The types may differ if the kernels convert between them and both last axes are dense; `zero` is
 * then subtracted from bytes. A source of RN_NO_OPERAND is zeros, or for bytes is `zero`. */
void rn_cpu_move(rn_cpu_draft *d, const rn_shape *shape, const rn_cpu_view *to,
                 const rn_cpu_view *from, int32_t zero);

/* The type of word that holds `type`, or RN_TYPE_UNKNOWN if the kernels cannot convert it. */
rn_type rn_cpu_word_type(rn_type type);

/* The kernels between a type that has a word and that word. */
rn_mover *rn_cpu_widener(const rn_cpu_kernels *kernels, rn_type type);
rn_mover *rn_cpu_narrower(const rn_cpu_kernels *kernels, rn_type type);

/* Whether rn_cpu_read_words takes the value: constants may also be floats of any narrow type. */
bool rn_cpu_has_words(const rn_value *value);

/* An operand with the value's elements as dense words; RN_NO_OPERAND for NULL. */
int rn_cpu_read_words(rn_cpu_draft *d, rn_value *value);

/* An operand to write a float output to as dense words. Once its phases are drafted, the second
 * function adds one that narrows the words into the output, if that has another type. */
int rn_cpu_write_words(rn_cpu_draft *d, rn_value *value);
void rn_cpu_narrow_output(rn_cpu_draft *d, rn_value *value, int words);

#endif

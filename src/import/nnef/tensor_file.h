/* tensor_file.h: NNEF's binary tensor files, with tract's blocks of 4-bit weights. */
#ifndef RN_IMPORT_NNEF_TENSOR_FILE_H
#define RN_IMPORT_NNEF_TENSOR_FILE_H

#include "import/nnef/lexer.h"

/* Q4_0: a block of 32 weights is a float16 scale, then 16 bytes of codes that stand for code - 8.
 */
enum { RN_NNEF_Q4_WEIGHTS = 32, RN_NNEF_Q4_BYTES = 18 };

typedef enum {
    RN_NNEF_PLAIN,
    RN_NNEF_Q4_HALVES, /* byte i has weights i and i + 16, as in GGUF */
    RN_NNEF_Q4_PAIRS,  /* byte i has weights 2i and 2i + 1, as before tract 0.21.11 */
} rn_nnef_packing;

typedef struct {
    rn_source_tensor tensor; /* for blocks, their bytes */
    rn_shape shape;
    rn_nnef_packing packing;
} rn_nnef_tensor_file;

/* The data stays in the file unless its elements are not whole bytes. */
rn_nnef_tensor_file rn_nnef_read_tensor(rn_nnef_reader *reader, rn_bytes file);

/* The narrowest integer type of at least `bits`, which is at most 64. */
rn_type rn_nnef_integer_type(int64_t bits, bool is_signed);

#endif

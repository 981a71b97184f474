/* parser.h: what the parts of the TFLite parser share. */
#ifndef RN_IMPORT_TFLITE_PARSER_H
#define RN_IMPORT_TFLITE_PARSER_H

#include "base/table.h"
#include "import/flatbuffer.h"
#include "import/tflite/operators.h"

typedef struct {
    rn_model *model;
    rn_flat_buffer file;
    rn_flat_vector buffers;
    rn_source_graph **graphs; /* by subgraph number */
    size_t graph_count;
    rn_table slots; /* from an operator and its options to the node that took a slot for them */

    /* The values of the subgraph at hand. */
    int first_value, value_count;
} rn_tfl_parser;

/* parse.c */

rn_status rn_tfl_parse(rn_model *model, rn_bytes file, const rn_load_options *options);

/* Zeroed memory in the model's arena. Fails when the model outgrows its file beyond reason, as one
 * does whose offsets lead to the same data over and over. */
rn_status rn_tfl_allocate(rn_tfl_parser *p, uint64_t count, size_t size, void *pointer_out);
#define RN_TFL_ALLOCATE(p, pointer, count) rn_tfl_allocate(p, count, sizeof *(pointer), &(pointer))

/* The number of the value that is tensor `index` of the subgraph at hand, or RN_ABSENT for -1. */
rn_status rn_tfl_value_number(const rn_tfl_parser *p, int64_t index, int *number);

/* Adds `text` to the metadata, and frees it. A NULL key stands for a failed allocation. */
rn_status rn_tfl_publish(rn_model *model, const char *key, rn_text *text);

/* parse_tensor.c */

/* The content of one of the model's buffers. */
rn_bytes rn_tfl_buffer(rn_tfl_parser *p, uint64_t index);

/* A graph's input has neither data nor state, whatever the file says. */
rn_status rn_tfl_parse_tensor(rn_tfl_parser *p, rn_flat_table table, bool is_input, int number);

/* parse_sparse.c: gives `tensor`, whose type and shape are set, the dense form of `values`. */
rn_status rn_tfl_densify(rn_tfl_parser *p, rn_flat_table sparsity, rn_bytes values,
                         rn_source_tensor *tensor);

/* parse_options.c: sets the node's attributes from an Operator table. */
rn_status rn_tfl_parse_options(rn_tfl_parser *p, rn_flat_table table, const rn_tfl_operator *op,
                               rn_source_node *node);

/* parse_metadata.c: adds what a TFLITE_METADATA buffer and the archive after the model say about
 * labels and normalisation. The model runs without them, so what is unreadable is left out. */
rn_status rn_tfl_parse_metadata(rn_model *model, rn_bytes metadata, rn_bytes file);

#endif

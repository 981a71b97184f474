/* parser.h: what the parts of the ONNX parser share.
 *
 * The parser runs under rn_build. Memory from rn_new is scratch, and is gone after loading.
 *
 * A value that runnel cannot represent, such as a string tensor, is no error: its `detail` is the
 * reason, which becomes the `problem` of each node that reads it. */
#ifndef RN_IMPORT_ONNX_PARSER_H
#define RN_IMPORT_ONNX_PARSER_H

#include "base/table.h"
#include "import/model.h"
#include "import/onnx/schema.h"
#include "import/protobuf.h"

typedef struct {
    rn_builder *b;
    rn_model *model;
    rn_table files;               /* mapped external data (rn_bytes), by name */
    rn_table functions;           /* their messages (rn_bytes), by domain, name and overload */
    struct rn_onnx_scope *scopes; /* all so far, for freeing */
    double nodes_seen, bytes_inlined;
} rn_onnx_parser;

/* Zeroed memory, and copies of strings, that live as long as the model. */
void *rn_onnx_keep(rn_onnx_parser *p, int64_t count, size_t size);
#define RN_ONNX_KEEP(p, type, count) ((type *)rn_onnx_keep(p, count, sizeof(type)))
const char *rn_onnx_keep_string(rn_onnx_parser *p, rn_bytes text);

/* A repeated field of integers, kept. */
const int64_t *rn_onnx_keep_ints(rn_onnx_parser *p, rn_bytes message, uint32_t field,
                                 int64_t *count);

/* A TensorProto and a SparseTensorProto. For an element type that we lack, each sets *problem and
 * returns NULL. */
const rn_source_tensor *rn_onnx_parse_tensor(rn_onnx_parser *p, rn_bytes message,
                                             const char **problem);
const rn_source_tensor *rn_onnx_parse_sparse(rn_onnx_parser *p, rn_bytes message,
                                             const char **problem);

/* Sets the declared form of `port` from a TypeProto. Returns NULL, or why we cannot hold one. */
const char *rn_onnx_parse_type(rn_onnx_parser *p, rn_bytes message, rn_port *port);

/* Sets the model's values and main graph from a ModelProto, with its functions inlined. Whatever
 * the outcome, the caller ends with rn_onnx_parser_free. */
void rn_onnx_parse_graphs(rn_onnx_parser *p, rn_bytes message);
void rn_onnx_parser_free(rn_onnx_parser *p);

#endif

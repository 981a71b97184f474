/* schema.h: the numbers of the fields of a GraphDef, and of the messages within it. */
#ifndef RN_IMPORT_TENSORFLOW_SCHEMA_H
#define RN_IMPORT_TENSORFLOW_SCHEMA_H

enum { GRAPH_NODE = 1, GRAPH_LIBRARY = 2, GRAPH_VERSIONS = 4 };
enum { VERSIONS_PRODUCER = 1 };
enum { NODE_NAME = 1, NODE_OP = 2, NODE_INPUT = 3, NODE_ATTR = 5 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 }; /* of a map */

/* An attribute's list has the same fields up to ATTR_TENSOR, repeated. */
enum {
    ATTR_LIST = 1,
    ATTR_STRING = 2,
    ATTR_INT = 3,
    ATTR_FLOAT = 4,
    ATTR_BOOL = 5,
    ATTR_TYPE = 6,
    ATTR_SHAPE = 7,
    ATTR_TENSOR = 8,
    ATTR_PLACEHOLDER = 9,
    ATTR_FUNCTION = 10,
};
enum { LIST_FUNCTION = 9 };

enum { SHAPE_DIM = 2, SHAPE_UNKNOWN_RANK = 3 };
enum { DIM_SIZE = 1 };

enum {
    TENSOR_TYPE = 1,
    TENSOR_SHAPE = 2,
    TENSOR_CONTENT = 4,
    TENSOR_FLOATS = 5,
    TENSOR_DOUBLES = 6,
    TENSOR_INTS = 7,
    TENSOR_COMPLEXES = 9,
    TENSOR_INT64S = 10,
    TENSOR_BOOLS = 11,
    TENSOR_HALVES = 13,
    TENSOR_UINT32S = 16,
    TENSOR_UINT64S = 17,
};

enum { LIBRARY_FUNCTION = 1 };
enum { FUNCTION_SIGNATURE = 1, FUNCTION_NODE = 3, FUNCTION_RETURN = 4 };
enum { SIGNATURE_NAME = 1, SIGNATURE_INPUT = 2, SIGNATURE_OUTPUT = 3 };
enum { ARGUMENT_NAME = 1 };
enum { REFERENCE_NAME = 1 }; /* of a function, in an attribute */

#endif

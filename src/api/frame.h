/* frame.h: camera frames as inputs. Their resizing and scaling join the graph, and run on the
 * device. */
#ifndef RN_API_FRAME_H
#define RN_API_FRAME_H

#include "api/image_fit.h"
#include "graph/builder.h"

typedef struct {
    const char *name;
    const char *layout; /* of its bytes, for messages */
    int channels;       /* that a pixel has side by side; 0 for NV12, which has planes */
    bool is_bgr;
} rn_frame_format;

/* NULL if there is no such format. */
const rn_frame_format *rn_frame_format_named(const char *name);

/* Fails unless a tensor of this type and shape is a frame. */
rn_status rn_frame_check(const rn_frame_format *format, rn_type type, const rn_shape *shape);

/* Turns a checked frame into the value that `port` takes. */
rn_value *rn_frame_lower(rn_builder *b, const rn_frame_format *format, rn_value *frame,
                         const rn_model *model, const rn_port *port, const rn_image_recipe *recipe);

#endif

/* images.h: finds the images that tract has flattened.
 *
 * Tract writes a pointwise conv as a matrix product with the flattened pixels, and leaves the
 * arithmetic around it on whichever shape comes with the fewest reshapes. Done on the image
 * instead, the same work is a conv with an epilogue, and the reshapes cancel. */
#ifndef RN_IMPORT_NNEF_IMAGES_H
#define RN_IMPORT_NNEF_IMAGES_H

#include "graph/builder.h"

/* The tensor [N, C, spatial...] that reshapes have turned into x, if they split no axis and kept
 * that of the channels, whose place in x is given. Otherwise NULL. */
rn_value *rn_nnef_image_behind(rn_value *x, int *channel_axis);

/* If one of an elementwise operation's aligned operands is such a view, and each of the others is
 * as large, or by channel, or one number: reshapes them all to suit the image, and returns the
 * shape to give the result. Otherwise changes nothing, and returns NULL. */
const rn_shape *rn_nnef_work_on_image(rn_builder *b, rn_value **operands, int count);

#endif

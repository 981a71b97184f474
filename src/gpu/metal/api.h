/* api.h: the part of Metal, Foundation and the Objective-C runtime that the driver uses.
 *
 * A result is the caller's to release if its name starts with "new", "Copy" or "Create". Any other
 * object may be autoreleased, and then lasts until the pool around the call is popped. */
#ifndef RN_GPU_METAL_API_H
#define RN_GPU_METAL_API_H

#include "gpu/symbols.h"

typedef struct objc_object *id;
typedef struct objc_selector *SEL;
typedef unsigned long NSUInteger;
typedef long NSInteger;
typedef signed char BOOL; /* on Arm it is _Bool, which is passed alike */

typedef struct {
    NSUInteger width, height, depth;
} MTLSize;

enum {
    MTLResourceStorageModeShared = 0,
    MTLCommandBufferStatusCompleted = 4,
    MTLGPUFamilyApple7 = 1007,             /* the M1 and all later ones */
    MTLLanguageVersion2_3 = (2 << 16) + 3, /* macOS 11; buffers of 64-bit integers need it */
};

#define RN_OBJC_SYMBOLS(X)                       \
    X(id, objc_getClass, (const char *name))     \
    X(SEL, sel_registerName, (const char *name)) \
    X(void, objc_msgSend, (void))                \
    X(void *, objc_autoreleasePoolPush, (void))  \
    X(void, objc_autoreleasePoolPop, (void *pool))

#define RN_METAL_SYMBOLS(X)          \
    X(id, MTLCopyAllDevices, (void)) \
    X(id, MTLCreateSystemDefaultDevice, (void))

/* X(result, name, the rest of the selector, (parameters)). objc_msgSend must be called through each
 * method's own prototype. None returns a struct, for which x86 has another entry point. */
#define RN_METAL_MESSAGES(X)                                                               \
    X(id, new, "", (id, SEL))                                                              \
    X(id, retain, "", (id, SEL))                                                           \
    X(void, release, "", (id, SEL))                                                        \
    X(id, stringWithUTF8String, ":", (id, SEL, const char *))                              \
    X(const char *, UTF8String, "", (id, SEL))                                             \
    X(id, localizedDescription, "", (id, SEL))                                             \
    X(NSUInteger, count, "", (id, SEL))                                                    \
    X(id, objectAtIndex, ":", (id, SEL, NSUInteger))                                       \
    /* MTLDevice */                                                                        \
    X(id, name, "", (id, SEL))                                                             \
    X(BOOL, supportsFamily, ":", (id, SEL, NSInteger))                                     \
    X(NSUInteger, maxBufferLength, "", (id, SEL))                                          \
    X(NSUInteger, maxThreadgroupMemoryLength, "", (id, SEL))                               \
    X(id, newCommandQueue, "", (id, SEL))                                                  \
    X(id, newBufferWithLength, ":options:", (id, SEL, NSUInteger, NSUInteger))             \
    X(id, newLibraryWithSource, ":options:error:", (id, SEL, id, id, id *))                \
    X(id, newComputePipelineStateWithFunction, ":error:", (id, SEL, id, id *))             \
    /* MTLCompileOptions, MTLLibrary, MTLComputePipelineState and MTLBuffer */             \
    X(void, setFastMathEnabled, ":", (id, SEL, BOOL))                                      \
    X(void, setLanguageVersion, ":", (id, SEL, NSUInteger))                                \
    X(id, newFunctionWithName, ":", (id, SEL, id))                                         \
    X(NSUInteger, maxTotalThreadsPerThreadgroup, "", (id, SEL))                            \
    X(NSUInteger, threadExecutionWidth, "", (id, SEL))                                     \
    X(void *, contents, "", (id, SEL))                                                     \
    /* MTLCommandQueue and MTLCommandBuffer */                                             \
    X(id, commandBuffer, "", (id, SEL))                                                    \
    X(id, computeCommandEncoder, "", (id, SEL))                                            \
    X(id, blitCommandEncoder, "", (id, SEL))                                               \
    X(void, commit, "", (id, SEL))                                                         \
    X(void, waitUntilCompleted, "", (id, SEL))                                             \
    X(NSUInteger, status, "", (id, SEL))                                                   \
    X(id, error, "", (id, SEL))                                                            \
    /* Encoders */                                                                         \
    X(void, setComputePipelineState, ":", (id, SEL, id))                                   \
    X(void, setBuffer, ":offset:atIndex:", (id, SEL, id, NSUInteger, NSUInteger))          \
    X(void, setBytes, ":length:atIndex:", (id, SEL, const void *, NSUInteger, NSUInteger)) \
    X(void, dispatchThreadgroups, ":threadsPerThreadgroup:", (id, SEL, MTLSize, MTLSize))  \
    X(void, copyFromBuffer, ":sourceOffset:toBuffer:destinationOffset:size:",              \
      (id, SEL, id, NSUInteger, id, NSUInteger, NSUInteger))                               \
    X(void, endEncoding, "", (id, SEL))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations */
#define RN_MESSAGE_INDEX(result, name, rest, parameters) RN_MESSAGE_##name,
#define RN_MESSAGE_TYPE(result, name, rest, parameters) typedef result rn_send_##name parameters;
/* NOLINTEND(bugprone-macro-parentheses) */

enum { RN_METAL_MESSAGES(RN_MESSAGE_INDEX) RN_MESSAGE_COUNT };
RN_METAL_MESSAGES(RN_MESSAGE_TYPE)

typedef struct {
    RN_OBJC_SYMBOLS(RN_SYMBOL_FIELD)
    RN_METAL_SYMBOLS(RN_SYMBOL_FIELD)
    SEL selectors[RN_MESSAGE_COUNT];
} rn_metal_api;

/* [receiver name:...]. A message to NULL does nothing, and gives zero. */
#define RN_SEND(api, receiver, name, ...)                                                  \
    ((rn_send_##name *)(api)->objc_msgSend)(receiver, (api)->selectors[RN_MESSAGE_##name], \
                                            ##__VA_ARGS__)

#endif

/* The linked design: the linker writes these tables for each container. */
#ifndef KERNWAY_DESIGN_H
#define KERNWAY_DESIGN_H

#include <stddef.h>

/* A kernel's shared library. */
struct kernway_image {
    const char *start, *end;
    int is_shared; /* OpenCL C: all compute units use one copy, and so see the same program-scope variables */
};

struct kernway_unit {
    const char *name;
    const char *entry;
    size_t image;
    size_t argument_count;
    const int *streams; /* for each argument, an index into the design's streams, or -1 */
    int has_work_items, has_barriers, is_free_running, communicates;
};

struct kernway_stream {
    const char *name;
    size_t bytes;
    size_t depth;
};

struct kernway_design {
    const struct kernway_image *images;
    const struct kernway_unit *units;
    const struct kernway_stream *streams;
    size_t image_count, unit_count, stream_count;
};

#endif

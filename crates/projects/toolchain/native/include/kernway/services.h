/* What a compiled kernel and the container's runtime know of each other.
 *
 * It comes before the user's source, C or C++, and so includes nothing that could clash with the user's names. */
#ifndef KERNWAY_SERVICES_H
#define KERNWAY_SERVICES_H

typedef __SIZE_TYPE__ kernway_size;

struct kernway_channel;

struct kernway_work_item {
    kernway_size dimensions;
    kernway_size global_offset[3], global_size[3], local_size[3];
    kernway_size group[3], local[3];
};

struct kernway_services {
    /* Both give 1 if an element moved. `bytes` is the size of the caller's element. */
    int (*read)(struct kernway_channel *, void *element, kernway_size bytes, int blocking);
    int (*write)(struct kernway_channel *, const void *element, kernway_size bytes, int blocking);
    int (*ready)(struct kernway_channel *, int writing);
    kernway_size (*count)(struct kernway_channel *);
    /* The container's one pipe of this name. */
    struct kernway_channel *(*pipe)(const char *name, kernway_size bytes, kernway_size depth);
    /* A new stream between threads of one kernel. */
    struct kernway_channel *(*stream)(const char *name, kernway_size bytes);
    /* Calls `body` again and again on a thread of its own. */
    void (*spawn)(void (*body)(void *), void *context);
    /* Says that the kernel has long found nothing in a stream of its own. */
    void (*idle)(const char *name);
    /* Ends the launch with an error, and does not return. */
    void (*fail)(const char *message);
    const struct kernway_work_item *(*work_item)(void);
    void (*barrier)(void);
};

/* Null in a host program. Each compute unit has its own copy of the kernel's library, and so of this. */
__attribute__((weak, visibility("hidden"))) const struct kernway_services *kernway_runtime;

enum { kernway_by_value, kernway_by_pointer, kernway_by_reference, kernway_by_stream };

/* The toolchain reads these from the library: `kernway_parameters_NAME` has one for each parameter, and one more. */
struct kernway_parameter {
    unsigned passing;
    unsigned bytes;         /* of the value, or of a stream's element */
    unsigned payload_bytes; /* of a stream's element without its side channels */
    unsigned is_integer;
};

#endif

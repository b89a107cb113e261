/* Takes the place of libxilinxopencl in a link, and passes each call on to that library on the board. The library is
 * opened by the first call, since its name differs between releases. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void *find(const char *name) {
    void *library = dlopen("libxilinxopencl.so.2", RTLD_NOW | RTLD_GLOBAL);
    if (!library) library = dlopen("libxilinxopencl.so", RTLD_NOW | RTLD_GLOBAL);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) {
        fprintf(stderr, "cannot call %s: %s\nthis program needs the OpenCL runtime of the board\n", name, dlerror());
        exit(1);
    }
    return function;
}

/* OpenCL takes only integers and pointers, in at most 16 words, so one signature carries every call. */
typedef uintptr_t W;
#define WORDS W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k, W l, W m, W n, W o, W p
#define FORWARD(name) \
    __attribute__((visibility("hidden"))) W name(WORDS) { \
        static void *_Atomic function; \
        if (!function) function = find(#name); \
        return ((W(*)(WORDS))function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p); \
    }


// hls::print: a line on standard output, with at most one value.
#ifndef KERNWAY_HLS_PRINT_H
#define KERNWAY_HLS_PRINT_H

#include <stdio.h>

namespace hls {

inline void print(const char *text) { printf("HLS_PRINT: %s", text); }

template <class T> void print(const char *format, T value) {
    printf("HLS_PRINT: ");
    printf(format, value);
}

} // namespace hls

#endif

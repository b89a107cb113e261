// A program's own marks for the vendor's timeline. Kernway's holds only calls and commands, so they are dropped.
#pragma once

namespace xrt {
namespace profile {

struct user_range {
    user_range() {}
    user_range(const char *, const char *) {}
    void start(const char *, const char *) {}
    void end() {}
};

struct user_event {
    void mark(const char * = nullptr) {}
};

} // namespace profile
} // namespace xrt

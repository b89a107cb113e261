// Loads a private copy of a kernel's library, so that its static variables belong to one compute unit.
#pragma once

#include <cerrno>
#include <climits>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "design.h"
#include "process.h"

namespace {

class Library {
  public:
    explicit Library(const kernway_image &image) : file_(memfd_create("kernway-kernel", MFD_CLOEXEC)) {
        for (const char *next = image.start; next < image.end;) {
            ssize_t count = write(file_, next, image.end - next);
            if (count < 0) give_up(std::strerror(errno));
            next += count;
        }
        // The loader knows a library by its path, and one that could not be unloaded may still hold this one.
        while (void *earlier = dlopen(path().c_str(), RTLD_NOW | RTLD_NOLOAD)) {
            dlclose(earlier);
            int higher = fcntl(file_, F_DUPFD_CLOEXEC, file_ + 1);
            close(file_);
            file_ = higher;
        }
        handle_ = dlopen(path().c_str(), RTLD_NOW | RTLD_LOCAL);
        if (!handle_) give_up(dlerror());
    }
    Library(const Library &) = delete;
    ~Library() {
        dlclose(handle_);
        close(file_);
    }

    void *symbol(const char *name) const {
        if (void *address = dlsym(handle_, name)) return address;
        throw Failure{std::string("the kernel's library lacks ") + name};
    }

  private:
    // With the process's number for `self`, a debugger finds the file too.
    std::string path() const {
        char process[PATH_MAX];
        return std::string(realpath("/proc/self", process) ? process : "/proc/self") + "/fd/" + std::to_string(file_);
    }

    [[noreturn]] void give_up(const std::string &reason) {
        close(file_);
        throw Failure{"cannot load the kernel: " + reason};
    }

    int file_;
    void *handle_ = nullptr;
};

} // namespace

// What the headers of the native XRT API share: its C types, and OpenCL objects that release themselves.
#pragma once
#pragma GCC system_header

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#endif
#include <CL/cl_ext_xilinx.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

typedef void *xrtDeviceHandle;
typedef uint64_t xrtBufferFlags;
typedef uint32_t xrtMemoryGroup;
typedef int xclBufferExportHandle;

enum xclBOSyncDirection { XCL_BO_SYNC_BO_TO_DEVICE, XCL_BO_SYNC_BO_FROM_DEVICE };

#define XRT_BO_FLAGS_NONE 0U
#define XRT_BO_FLAGS_CACHEABLE (1U << 24)
#define XRT_BO_FLAGS_SVM (1U << 27)
#define XRT_BO_FLAGS_DEV_ONLY (1U << 28)
#define XRT_BO_FLAGS_HOST_ONLY (1U << 29)
#define XRT_BO_FLAGS_P2P (1U << 30)
#define XCL_BO_FLAGS_NONE XRT_BO_FLAGS_NONE
#define XCL_BO_FLAGS_CACHEABLE XRT_BO_FLAGS_CACHEABLE
#define XCL_BO_FLAGS_DEV_ONLY XRT_BO_FLAGS_DEV_ONLY
#define XCL_BO_FLAGS_HOST_ONLY XRT_BO_FLAGS_HOST_ONLY
#define XCL_BO_FLAGS_P2P XRT_BO_FLAGS_P2P

enum ert_cmd_state {
    ERT_CMD_STATE_NEW = 1,
    ERT_CMD_STATE_QUEUED,
    ERT_CMD_STATE_RUNNING,
    ERT_CMD_STATE_COMPLETED,
    ERT_CMD_STATE_ERROR,
    ERT_CMD_STATE_ABORT,
    ERT_CMD_STATE_SUBMITTED,
    ERT_CMD_STATE_TIMEOUT,
    ERT_CMD_STATE_NORESPONSE,
};

namespace xrt {
namespace detail {

inline void require(bool condition, const char *problem) {
    if (!condition) throw std::runtime_error(problem);
}

inline void check(cl_int code, const char *action) {
    if (code != CL_SUCCESS)
        throw std::runtime_error(std::string("cannot ") + action + " (OpenCL error " + std::to_string(code) + ")");
}

// Takes over the reference that a call returned. `code` is read only once that call has set it.
template <typename T>
std::shared_ptr<T> own(T *object, cl_int (*release)(T *), const cl_int &code, const char *action) {
    check(code, action);
    return std::shared_ptr<T>(object, release);
}

// An XRT object is a shared reference, and is empty when made with no arguments.
template <typename State> class handle {
  public:
    explicit operator bool() const { return shared != nullptr; }
    bool operator==(const handle &other) const { return shared == other.shared; }
    bool operator!=(const handle &other) const { return shared != other.shared; }
    bool operator<(const handle &other) const { return shared < other.shared; }

    State &state_of() const {
        require(shared != nullptr, "this XRT object is empty");
        return *shared;
    }

  protected:
    std::shared_ptr<State> shared;
};

} // namespace detail
} // namespace xrt

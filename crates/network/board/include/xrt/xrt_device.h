#pragma once
#pragma GCC system_header

#include <xrt/xrt_xclbin.h>

namespace xrt {
namespace detail {

// The one board, which every xrt::device stands for.
struct card {
    cl_device_id id = nullptr;
    std::shared_ptr<_cl_context> context;
    std::shared_ptr<_cl_command_queue> queue;
    std::mutex loading;
    std::shared_ptr<_cl_program> program;
    xclbin container;

    card() {
        cl_platform_id platforms[16];
        cl_uint count = 0;
        clGetPlatformIDs(16, platforms, &count);
        for (cl_uint index = 0; index < count && index < 16 && !id; index++) {
            char name[64] = "";
            clGetPlatformInfo(platforms[index], CL_PLATFORM_NAME, sizeof name, name, nullptr);
            if (std::strcmp(name, "Xilinx") == 0) clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_ALL, 1, &id, nullptr);
        }
        require(id, "there is no board: start this program with `kernway project run` or `kernway project env`");
        cl_int code;
        context = own(clCreateContext(nullptr, 1, &id, nullptr, nullptr, &code), clReleaseContext, code, "open the board");
        auto properties = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;
        queue = own(clCreateCommandQueue(context.get(), id, properties, &code), clReleaseCommandQueue, code,
                    "make a queue");
    }

    static std::shared_ptr<card> open() {
        static std::mutex opening;
        static std::weak_ptr<card> opened;
        std::lock_guard<std::mutex> guard(opening);
        auto board = opened.lock();
        if (!board) opened = board = std::make_shared<card>();
        return board;
    }

    cl_uint number(cl_device_info name) const {
        cl_uint value;
        check(clGetDeviceInfo(id, name, sizeof value, &value, nullptr), "query the board");
        return value;
    }

    std::string text(cl_device_info name) const {
        char value[1024];
        check(clGetDeviceInfo(id, name, sizeof value, value, nullptr), "query the board");
        return value;
    }
};

} // namespace detail

namespace info {

enum class device : unsigned int { bdf, kdma, max_clock_frequency_mhz, m2m, name, nodma };

template <device name> using about = std::integral_constant<device, name>;
using detail::card;

inline std::string ask(const card &board, about<device::bdf>) { return board.text(CL_DEVICE_PCIE_BDF); }
inline std::string ask(const card &board, about<device::name>) { return board.text(CL_DEVICE_NAME); }
inline uint32_t ask(const card &board, about<device::kdma>) { return board.number(CL_DEVICE_KDMA_COUNT); }
inline bool ask(const card &board, about<device::m2m>) { return board.number(CL_DEVICE_KDMA_COUNT) > 0; }
inline bool ask(const card &board, about<device::nodma>) { return board.number(CL_DEVICE_NODMA); }
inline unsigned long ask(const card &board, about<device::max_clock_frequency_mhz>) {
    return board.number(CL_DEVICE_MAX_CLOCK_FREQUENCY);
}

} // namespace info

class device : public detail::handle<detail::card> {
  public:
    device() = default;
    explicit device(int index) : device(static_cast<unsigned int>(index)) {}

    explicit device(unsigned int index) {
        detail::require(index == 0, "the emulated board is device 0, and there is no other");
        shared = detail::card::open();
    }

    explicit device(const std::string &bdf) : device(0) {
        auto ours = get_info<info::device::bdf>();
        if (bdf != "0" && bdf != ours) throw std::runtime_error("no device " + bdf + ": the board is at " + ours);
    }

    // A handle is good while some xrt::device is open.
    device(xrtDeviceHandle handle) : device(0) { detail::require(handle == shared.get(), "this is no open device"); }
    operator xrtDeviceHandle() const { return shared.get(); }

    template <info::device name> auto get_info() const -> decltype(info::ask(state_of(), info::about<name>())) {
        return info::ask(state_of(), info::about<name>());
    }

    uuid load_xclbin(const std::string &path) { return load_xclbin(xclbin(path)); }

    uuid load_xclbin(const xclbin &container) {
        auto &board = state_of();
        size_t size = container.state_of().size();
        auto bytes = reinterpret_cast<const unsigned char *>(container.state_of().data());
        std::lock_guard<std::mutex> guard(board.loading);
        cl_int code;
        auto program = clCreateProgramWithBinary(board.context.get(), 1, &board.id, &size, &bytes, nullptr, &code);
        board.program = detail::own(program, clReleaseProgram, code, "load the container");
        board.container = container;
        return container.get_uuid();
    }

    uuid get_xclbin_uuid() const {
        std::lock_guard<std::mutex> guard(state_of().loading);
        return shared->container ? shared->container.get_uuid() : uuid();
    }
};

} // namespace xrt

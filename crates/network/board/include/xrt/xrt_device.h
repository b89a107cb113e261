#pragma once
#pragma GCC system_header

#include <xrt/xrt_xclbin.h>

namespace xrt {
namespace detail {

inline std::vector<cl_device_id> list_cards() {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    clGetPlatformIDs(16, platforms, &count);
    for (cl_uint index = 0; index < count && index < 16; index++) {
        char name[64] = "";
        clGetPlatformInfo(platforms[index], CL_PLATFORM_NAME, sizeof name, name, nullptr);
        if (std::strcmp(name, "Xilinx") != 0) continue;
        check(clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_ALL, 0, nullptr, &count), "list the cards");
        std::vector<cl_device_id> cards(count);
        check(clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_ALL, count, cards.data(), nullptr), "list the cards");
        return cards;
    }
    throw std::runtime_error("there is no board: start this program with `kernway project run` or `project env`");
}

// Every xrt::device for one card shares this.
struct card : std::enable_shared_from_this<card> {
    cl_device_id id;
    std::shared_ptr<_cl_context> context;
    std::shared_ptr<_cl_command_queue> queue;
    std::mutex loading;
    std::shared_ptr<_cl_program> program;
    xclbin container;

    explicit card(cl_device_id device) : id(device) {
        cl_int code;
        auto made = clCreateContext(nullptr, 1, &id, nullptr, nullptr, &code);
        context = own(made, clReleaseContext, code, "open the board");
        auto properties = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;
        queue = own(clCreateCommandQueue(context.get(), id, properties, &code), clReleaseCommandQueue, code,
                    "make a queue");
    }

    static std::shared_ptr<card> open(size_t index) {
        static const auto cards = list_cards();
        static std::vector<std::weak_ptr<card>> opened(cards.size());
        static std::mutex opening;
        if (index >= cards.size())
            throw std::runtime_error("there is no device " + std::to_string(index) + "; emconfigutil --nd adds more");
        std::lock_guard<std::mutex> guard(opening);
        auto board = opened[index].lock();
        if (!board) opened[index] = board = std::make_shared<card>(cards[index]);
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
    explicit device(unsigned int index) { shared = detail::card::open(index); }

    explicit device(const std::string &bdf) {
        for (size_t index = 0; index < detail::list_cards().size(); index++) {
            shared = detail::card::open(index);
            if (bdf == std::to_string(index) || bdf == get_info<info::device::bdf>()) return;
        }
        throw std::runtime_error("there is no device " + bdf + "; the first is 0000:00:00.0");
    }

    // A handle is good while its xrt::device is open.
    device(xrtDeviceHandle handle) {
        detail::require(handle, "this is no open device");
        shared = static_cast<detail::card *>(handle)->shared_from_this();
    }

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

#pragma once
#pragma GCC system_header

#include <xrt/xrt_bo.h>

#include <thread>

namespace xrt {

class run;

namespace detail {

struct kernel {
    device board;
    std::shared_ptr<_cl_program> program;
    std::string name; // with its choice of compute units
    xclbin container;
    std::vector<xclbin::arg> arguments;
    std::vector<size_t> scalar_sizes; // 0 for the other kinds
    std::vector<size_t> banks;

    // An OpenCL kernel whose arguments are zero, as a compute unit's registers are at first.
    std::shared_ptr<_cl_kernel> instantiate() const {
        cl_int code;
        auto made = own(clCreateKernel(program.get(), name.c_str(), &code), clReleaseKernel, code, "find the kernel");
        for (size_t index = 0; index < scalar_sizes.size(); index++) {
            std::vector<char> zero(scalar_sizes[index] ? scalar_sizes[index] : sizeof(cl_mem));
            clSetKernelArg(made.get(), index, zero.size(), zero.data());
        }
        return made;
    }
};

using run_callback = std::function<void(ert_cmd_state)>;

struct run {
    std::shared_ptr<kernel> of;
    std::shared_ptr<_cl_kernel> instance;
    std::shared_ptr<_cl_event> event;
    std::vector<run_callback> callbacks;
};

} // namespace detail

class kernel : public detail::handle<detail::kernel> {
  public:
    // There is one process, so every mode gives the same access.
    enum class cu_access_mode : uint8_t { exclusive, shared, none };

    kernel() = default;
    kernel(const device &board, const uuid &id, const std::string &name, bool) : kernel(board, id, name) {}

    kernel(const device &board, const uuid &id, const std::string &name, cu_access_mode = cu_access_mode::shared) {
        auto &card = board.state_of();
        std::lock_guard<std::mutex> guard(card.loading);
        detail::require(card.container && card.container.get_uuid() == id, "no container with this uuid is loaded");
        shared = std::make_shared<detail::kernel>(detail::kernel{board, card.program, name, card.container});
        auto instance = shared->instantiate();
        shared->arguments = card.container.get_kernel(get_name()).get_args();
        std::vector<size_t> buffer_banks(shared->arguments.size() + 1);
        detail::check(xclGetComputeUnitInfo(instance.get(), 0, XCL_COMPUTE_UNIT_CONNECTIONS,
                                            buffer_banks.size() * sizeof(size_t), buffer_banks.data(), nullptr),
                      "find the kernel's banks");
        size_t buffers = 0;
        for (const auto &argument : shared->arguments) {
            enum { scalar, global, constant };
            auto kind = argument.xml.number("addressQualifier");
            shared->scalar_sizes.push_back(kind == scalar ? argument.get_size() : 0);
            shared->banks.push_back(kind == global || kind == constant ? buffer_banks[buffers++] : 0);
        }
    }

    std::string get_name() const { return state_of().name.substr(0, state_of().name.find(':')); }
    xclbin get_xclbin() const { return state_of().container; }
    int group_id(int index) const { return state_of().banks[checked(index)]; }
    uint32_t offset(int index) const { return state_of().arguments[checked(index)].get_offset(); }

    template <typename... Arguments> run operator()(Arguments &&...arguments);

  private:
    friend class run;

    size_t checked(int index) const {
        if (size_t(index) < state_of().arguments.size()) return index;
        throw std::out_of_range("kernel " + get_name() + " has no argument " + std::to_string(index));
    }
};

class run : public detail::handle<detail::run> {
  public:
    run() = default;

    explicit run(const kernel &of) {
        shared = std::make_shared<detail::run>(detail::run{of.shared, of.state_of().instantiate(), {}, {}});
    }

    template <typename Value> void set_arg(int index, const Value &value) { set(index, sizeof value, &value); }

    void set_arg(int index, const bo &buffer) {
        cl_mem memory = buffer.state_of().memory.get();
        set(index, sizeof memory, &memory);
    }

    template <typename Value> void set_arg(const std::string &name, const Value &value) {
        for (const auto &argument : state_of().of->arguments)
            if (argument.get_name() == name) return set_arg(int(argument.get_index()), value);
        throw std::out_of_range("kernel " + shared->of->name + " has no argument " + name);
    }

    template <typename... Arguments> void operator()(Arguments &&...arguments) {
        int index = 0;
        (void)std::initializer_list<int>{(set_arg(index++, arguments), 0)...};
        start();
    }

    void start() {
        detail::require(!is_running(), "this run has been started and has not ended");
        cl_event event = nullptr;
        cl_command_queue queue = shared->of->board.state_of().queue.get();
        cl_int code = clEnqueueTask(queue, shared->instance.get(), 0, nullptr, &event);
        shared->event = detail::own(event, clReleaseEvent, code, "start the kernel");
        for (const auto &callback : shared->callbacks)
            clSetEventCallback(event, CL_COMPLETE, call_back, new detail::run_callback(callback));
    }

    ert_cmd_state state() const {
        if (!state_of().event) return ERT_CMD_STATE_NEW;
        cl_int status = CL_INVALID_EVENT;
        clGetEventInfo(shared->event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
        return state_for(status);
    }

    // A limit of zero means none.
    ert_cmd_state wait(const std::chrono::milliseconds &limit = std::chrono::milliseconds(0)) const {
        for (auto end = std::chrono::steady_clock::now() + limit; limit.count() > 0 && is_running();) {
            if (std::chrono::steady_clock::now() >= end) return ERT_CMD_STATE_TIMEOUT;
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
        if (cl_event event = state_of().event.get()) clWaitForEvents(1, &event);
        return state();
    }

    ert_cmd_state wait(unsigned int milliseconds) const { return wait(std::chrono::milliseconds(milliseconds)); }
    void wait2() const { detail::require(wait() == ERT_CMD_STATE_COMPLETED, "the kernel failed"); }

    void add_callback(ert_cmd_state when, std::function<void(const void *, ert_cmd_state, void *)> callback,
                      void *data) {
        detail::require(when == ERT_CMD_STATE_COMPLETED, "a callback can follow only the end of a run");
        const void *key = &state_of();
        shared->callbacks.push_back([=](ert_cmd_state reached) { callback(key, reached, data); });
    }

  private:
    static ert_cmd_state state_for(cl_int status) {
        if (status <= CL_COMPLETE) return status == CL_COMPLETE ? ERT_CMD_STATE_COMPLETED : ERT_CMD_STATE_ERROR;
        return status == CL_RUNNING ? ERT_CMD_STATE_RUNNING : ERT_CMD_STATE_QUEUED;
    }

    static void call_back(cl_event, cl_int status, void *data) {
        std::unique_ptr<detail::run_callback> callback(static_cast<detail::run_callback *>(data));
        (*callback)(state_for(status));
    }

    bool is_running() const {
        auto now = state();
        return now == ERT_CMD_STATE_QUEUED || now == ERT_CMD_STATE_RUNNING;
    }

    void set(int index, size_t size, const void *value) {
        if (cl_int code = clSetKernelArg(state_of().instance.get(), index, size, value))
            detail::check(code, ("set argument " + std::to_string(index) + " of kernel " + shared->of->name).c_str());
    }
};

template <typename... Arguments> run kernel::operator()(Arguments &&...arguments) {
    run started(*this);
    started(arguments...);
    return started;
}

} // namespace xrt

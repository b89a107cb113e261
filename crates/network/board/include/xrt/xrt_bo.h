#pragma once
#pragma GCC system_header

#include <xrt/xrt_device.h>

#include <sys/mman.h>

namespace xrt {

using memory_group = xrtMemoryGroup;

namespace detail {

struct buffer {
    device board;
    std::shared_ptr<_cl_mem> memory;
    size_t size;
    char *host; // null if the buffer is only on the device
};

// Pages that OpenCL uses as a buffer's host side, and so must outlive every command on it.
struct pages {
    void *start;
    size_t size;

    // Kernels with wide ports read a little past the end.
    explicit pages(size_t bytes) : size(bytes + 4096) {
        start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) throw std::bad_alloc();
    }

    ~pages() { munmap(start, size); }
    static void free(cl_mem, void *self) { delete static_cast<pages *>(self); }
};

} // namespace detail

class bo : public detail::handle<detail::buffer> {
  public:
    enum class flags : uint32_t {
        normal = XRT_BO_FLAGS_NONE,
        cacheable = XRT_BO_FLAGS_CACHEABLE,
        svm = XRT_BO_FLAGS_SVM,
        device_only = XRT_BO_FLAGS_DEV_ONLY,
        host_only = XRT_BO_FLAGS_HOST_ONLY,
        p2p = XRT_BO_FLAGS_P2P,
    };

    bo() = default;
    bo(const device &board, size_t size, memory_group bank) : bo(board, size, flags::normal, bank) {}
    bo(const device &board, size_t size, xrtBufferFlags kind, memory_group bank) : bo(board, size, flags(kind), bank) {}
    bo(const device &board, void *host, size_t size, memory_group bank) : bo(board, host, size, flags::normal, bank) {}

    bo(const device &board, void *host, size_t size, flags kind, memory_group bank) {
        make(board, host, size, kind, bank);
    }

    bo(const device &board, size_t size, flags kind, memory_group bank) {
        if (kind == flags::device_only) {
            make(board, nullptr, size, kind, bank);
            return;
        }
        std::unique_ptr<detail::pages> host(new detail::pages(size));
        bool is_unified = board.state_of().number(CL_DEVICE_HOST_UNIFIED_MEMORY);
        make(board, host->start, size, is_unified ? flags::host_only : kind, bank);
        clSetMemObjectDestructorCallback(memory(), detail::pages::free, host.release());
    }

    bo(const bo &parent, size_t size, size_t offset) {
        cl_buffer_region region = {offset, size};
        cl_int code;
        auto part = clCreateSubBuffer(parent.memory(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
        char *host = parent.shared->host;
        keep(parent.shared->board, part, code, size, host ? host + offset : nullptr);
    }

    bo(const device &board, xclBufferExportHandle exported) {
        cl_mem imported = nullptr;
        auto &card = board.state_of();
        keep(board, imported, xclGetMemObjectFromFd(card.context.get(), card.id, 0, exported, &imported), 0, nullptr);
        clGetMemObjectInfo(imported, CL_MEM_SIZE, sizeof shared->size, &shared->size, nullptr);
        clGetMemObjectInfo(imported, CL_MEM_HOST_PTR, sizeof shared->host, &shared->host, nullptr);
    }

    xclBufferExportHandle export_buffer() {
        int exported;
        detail::check(xclGetMemObjectFd(memory(), &exported), "export the buffer");
        return exported;
    }

    size_t size() const { return state_of().size; }

    uint64_t address() const {
        uint64_t start;
        detail::check(xclGetMemObjDeviceAddress(memory(), nullptr, sizeof start, &start), "find the buffer's address");
        return start;
    }

    void *map() { return host(0, 0); }
    template <typename Pointer> Pointer map() { return reinterpret_cast<Pointer>(map()); }

    void write(const void *source) { write(source, size(), 0); }
    void write(const void *source, size_t bytes, size_t offset) { std::memmove(host(bytes, offset), source, bytes); }
    void read(void *target) { read(target, size(), 0); }
    void read(void *target, size_t bytes, size_t offset) { std::memmove(target, host(bytes, offset), bytes); }

    void sync(xclBOSyncDirection direction) { sync(direction, size(), 0); }

    void sync(xclBOSyncDirection direction, size_t bytes, size_t offset) {
        if (bytes == 0) return;
        char *side = host(bytes, offset);
        detail::check(direction == XCL_BO_SYNC_BO_TO_DEVICE
                          ? clEnqueueWriteBuffer(queue(), memory(), CL_TRUE, offset, bytes, side, 0, nullptr, nullptr)
                          : clEnqueueReadBuffer(queue(), memory(), CL_TRUE, offset, bytes, side, 0, nullptr, nullptr),
                      "sync the buffer");
    }

    void copy(const bo &source) { copy(source, source.size()); }

    void copy(const bo &source, size_t bytes, size_t from = 0, size_t to = 0) {
        cl_event event = nullptr;
        cl_int code = clEnqueueCopyBuffer(queue(), source.memory(), memory(), from, to, bytes, 0, nullptr, &event);
        auto done = detail::own(event, clReleaseEvent, code, "copy the buffer");
        detail::check(clWaitForEvents(1, &event), "copy the buffer");
    }

  private:
    cl_mem memory() const { return state_of().memory.get(); }
    cl_command_queue queue() const { return state_of().board.state_of().queue.get(); }

    char *host(size_t bytes, size_t offset) const {
        detail::require(state_of().host, "a device-only buffer has no host memory");
        detail::require(offset <= size() && bytes <= size() - offset, "this range passes the end of the buffer");
        return shared->host + offset;
    }

    void make(const device &board, void *host, size_t size, flags kind, memory_group bank) {
        cl_mem_ext_ptr_t extension = {};
        extension.flags = XCL_MEM_TOPOLOGY | (bank & 0xffff);
        if (kind == flags::host_only || kind == flags::p2p) extension.flags |= XCL_MEM_EXT_HOST_ONLY;
        extension.obj = host;
        cl_mem_flags use = CL_MEM_EXT_PTR_XILINX | CL_MEM_READ_WRITE | (host ? CL_MEM_USE_HOST_PTR : 0);
        cl_int code;
        auto made = clCreateBuffer(board.state_of().context.get(), use, size, &extension, &code);
        keep(board, made, code, size, static_cast<char *>(host));
    }

    void keep(const device &board, const cl_mem &made, cl_int code, size_t size, char *host) {
        auto owned = detail::own(made, clReleaseMemObject, code, "make the buffer");
        shared = std::make_shared<detail::buffer>(detail::buffer{board, owned, size, host});
    }
};

} // namespace xrt

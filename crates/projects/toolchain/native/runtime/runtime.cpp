// The part of a container's native library that is the same in all: it runs the compute units of `kernway_linked`.

#include <thread>

#include "loader.h"
#include "waiting.h"
#include "work_items.h"

extern "C" const kernway_design kernway_linked;

namespace {

const kernway_design &design = kernway_linked;

struct Unit {
    std::shared_ptr<Library> library;
    std::unique_ptr<Stack> stack;
    Entry entry = nullptr;
};

struct State {
    std::mutex loading;
    std::vector<Unit> units{design.unit_count};
    std::vector<std::shared_ptr<Library>> shared_libraries{design.image_count};
    std::vector<kernway_channel *> streams;
    bool is_closed = false; // under the watchdog's lock
};
State &state = *new State;

kernway_channel *add_channel(std::string name, size_t bytes, size_t depth, bool may_deepen) {
    watchdog.channels.push_back(new kernway_channel(std::move(name), bytes, depth, may_deepen));
    return watchdog.channels.back();
}

kernway_channel *find_pipe(const char *plain_name, size_t bytes, size_t depth) {
    const std::string name = std::string("pipe '") + plain_name + "'";
    Lock lock(watchdog.mutex);
    for (kernway_channel *channel : watchdog.channels) {
        if (channel->name != name) continue;
        if (channel->bytes != bytes) throw Failure{name + " is declared with elements of two sizes"};
        return channel;
    }
    return add_channel(name, bytes, depth, false);
}

kernway_channel *make_stream(const char *name, size_t bytes) {
    Lock lock(watchdog.mutex);
    return add_channel(name, bytes, 4096, true);
}

// Calls `body` again and again on a new thread, until the container is closed.
void run_freely(const std::string &name, void (*body)(void *), void *context) {
    auto stack = std::make_shared<Stack>(kernel_stack_bytes);
    auto process = std::make_shared<Process>(name, true);
    Lock lock(watchdog.mutex);
    if (state.is_closed) return;
    std::thread([=] {
        process->run(*stack, [&] {
            for (;;) {
                body(context);
                note_fruitless_poll("its inputs");
            }
        });
        Lock lock(watchdog.mutex);
        watchdog.leave(*process);
        if (state.is_closed) return;
        watchdog.casualties += "\n  " + process->failure();
        std::fprintf(stderr, "error: %s\n", process->failure().c_str());
    }).detach();
    watchdog.enter(*process);
}

const kernway_services services = {
    [](kernway_channel *channel, void *element, size_t bytes, int blocking) {
        return transfer(channel, false, element, bytes, blocking);
    },
    [](kernway_channel *channel, const void *element, size_t bytes, int blocking) {
        return transfer(channel, true, const_cast<void *>(element), bytes, blocking);
    },
    ready,
    [](kernway_channel *channel) {
        ready(channel, false);
        return channel->count();
    },
    find_pipe,
    make_stream,
    [](void (*body)(void *), void *context) { run_freely("a task of " + this_process().name, body, context); },
    idle,
    fail,
    []() -> const kernway_work_item * { return &current->group->item; },
    [] { current->group->barrier(); },
};

Unit &load(size_t index) {
    Lock lock(state.loading);
    Unit &unit = state.units[index];
    if (unit.entry) return unit;
    const size_t image = design.units[index].image;
    unit.library = state.shared_libraries[image];
    if (!unit.library) unit.library = std::make_shared<Library>(design.images[image]);
    if (design.images[image].is_shared) state.shared_libraries[image] = unit.library;
    unit.entry = reinterpret_cast<Entry>(unit.library->symbol(design.units[index].entry));
    return unit;
}

std::vector<void *> stream_arguments(const kernway_unit &unit) {
    std::vector<void *> arguments(unit.argument_count);
    for (size_t index = 0; index < arguments.size(); ++index)
        if (unit.streams[index] >= 0) arguments[index] = state.streams[unit.streams[index]];
    return arguments;
}

void open_design() {
    for (size_t index = 0; index < design.stream_count; ++index) {
        const kernway_stream &stream = design.streams[index];
        state.streams.push_back(add_channel(stream.name, stream.bytes, stream.depth, true));
    }
    for (size_t index = 0; index < design.unit_count; ++index)
        watchdog.idle_partners += design.units[index].communicates && !design.units[index].is_free_running;
    for (size_t index = 0; index < design.unit_count; ++index) {
        if (!design.units[index].is_free_running) continue;
        struct Call {
            Entry entry;
            std::vector<void *> arguments;
        };
        auto body = [](void *erased) {
            Call &call = *static_cast<Call *>(erased);
            call.entry(call.arguments.data(), &services);
        };
        run_freely(design.units[index].name, body, new Call{load(index).entry, stream_arguments(design.units[index])});
    }
}

size_t unit_named(const char *name) {
    for (size_t index = 0; index < design.unit_count; ++index)
        if (!std::strcmp(design.units[index].name, name)) return index;
    throw Failure{std::string("the container has no compute unit ") + name};
}

void run_launch(const kernway_launch &launch) {
    const size_t index = unit_named(launch.compute_unit);
    const kernway_unit &linked = design.units[index];
    if (linked.is_free_running) return;
    if (launch.argument_count != linked.argument_count) throw Failure{"the launch has the wrong number of arguments"};
    Unit &unit = load(index);
    if (!unit.stack) unit.stack.reset(new Stack(kernel_stack_bytes));

    struct alignas(128) Line {
        char bytes[128];
    };
    std::vector<std::vector<Line>> local_memory;
    std::vector<void *> arguments = stream_arguments(linked);
    for (size_t position = 0; position < arguments.size(); ++position) {
        const kernway_argument &given = launch.arguments[position];
        if (arguments[position]) continue;
        arguments[position] = given.data;
        if (!given.data && given.size && linked.has_work_items)
            arguments[position] = local_memory.emplace_back(given.size / sizeof(Line) + 1).data();
    }

    WorkGroup group(launch, linked.has_barriers);
    Process process(linked.name, false);
    process.group = &group;
    Lock lock(watchdog.mutex);
    watchdog.enter(process);
    watchdog.idle_partners -= linked.communicates;
    lock.unlock();
    process.run(*unit.stack, [&] {
        if (linked.has_work_items) group.run_all(unit.entry, arguments.data(), &services);
        else unit.entry(arguments.data(), &services);
    });
    lock.lock();
    watchdog.leave(process);
    watchdog.idle_partners += linked.communicates;
    if (process.is_cancelled) throw Failure{process.failure()};
}

template <class Body> int reporting(char *error, size_t error_size, Body body) {
    try {
        body();
        return 0;
    } catch (const Failure &failure) {
        std::snprintf(error, error_size, "%s", failure.message.c_str());
    } catch (const std::exception &failure) {
        std::snprintf(error, error_size, "%s", failure.what());
    }
    return 1;
}

} // namespace

int kernway_kernels_open(uint32_t version, char *error, size_t error_size) {
    return reporting(error, error_size, [&] {
        if (version != KERNWAY_KERNELS_VERSION)
            throw Failure{"another version of Kernway built the container; rebuild it"};
        open_design();
    });
}

void kernway_kernels_announce(int32_t queued, int32_t waiting) {
    watchdog.queued += queued;
    watchdog.hosts_waiting += waiting;
}

int kernway_kernels_run(const kernway_launch *launch, char *error, size_t error_size) {
    return reporting(error, error_size, [&] { run_launch(*launch); });
}

void kernway_kernels_close(void) {
    Lock lock(watchdog.mutex);
    state.is_closed = true;
    for (Process *process : watchdog.processes) process->cancel("the container was closed");
    watchdog.wake_all();
    // A kernel stops at its next use of a stream. One that never gets there keeps its code and its memory.
    for (const double deadline = now() + 1; !watchdog.processes.empty(); lock.lock()) {
        if (now() > deadline) return;
        lock.unlock();
        usleep(100);
    }
    lock.unlock();
    state.units.clear();
    state.shared_libraries.clear();
}

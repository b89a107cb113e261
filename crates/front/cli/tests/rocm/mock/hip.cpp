// HIP's runtime, on the host's memory.
#include <elf.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "mock.h"

using Work = std::vector<std::function<void()>>;

struct ihipStream_t {
  int device;
  Work pending;
  bool is_capturing = false;
};
struct ihipGraph {
  Work work;
};
struct hipGraphExec {
  Work work;
};
struct ihipModule_t {
  std::string code_object;
};
struct ihipEvent_t {
  std::chrono::steady_clock::time_point time;
};

constexpr size_t MEMORY_BYTES = size_t(4) << 30;

static thread_local int current_device = 0;
static thread_local bool thread_captures = false;
static std::mutex allocating;
static std::map<const char*, size_t> allocations;

std::string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }

hipError_t complain(const std::string& mistake, hipError_t status) {
  fprintf(stderr, "mock: %s\n", mistake.c_str());
  return status;
}

static std::vector<std::string> processors() {
  std::vector<std::string> names;
  for (std::string rest = setting("MOCK_GPUS") + ","; rest.size() > 1; rest.erase(0, names.back().size() + 1))
    names.push_back(rest.substr(0, rest.find(',')));
  return names;
}

bool is_on_device(const void* start, size_t bytes) {
  std::lock_guard lock(allocating);
  auto after = allocations.upper_bound((const char*)start);
  if (after == allocations.begin()) return false;
  auto [first, size] = *--after;
  return (const char*)start + bytes <= first + size;
}

hipError_t enqueue(hipStream_t stream, std::function<void()> work) {
  if (!stream || stream->device != current_device) return complain("the stream is not the current device's own");
  stream->pending.push_back(work);
  return hipSuccess;
}

bool is_capturing(hipStream_t stream) { return stream->is_capturing; }

static hipError_t copy(void* to, const void* from, size_t bytes, bool to_device, bool from_device, hipStream_t stream) {
  if (is_on_device(to, bytes) != to_device || is_on_device(from, bytes) != from_device)
    return complain("a copy is out of bounds, or goes the wrong way");
  return enqueue(stream, [=] { memcpy(to, from, bytes); });
}

template <class T>
static hipError_t store(T* place, T value) {
  *place = value;
  return hipSuccess;
}

template <class T>
static hipError_t destroy(T* object) {
  delete object;
  return hipSuccess;
}

extern "C" {

const char* hipGetErrorName(hipError_t status) {
  return status == hipErrorNoBinaryForGpu ? "hipErrorNoBinaryForGpu" : "hipErrorInvalidValue";
}
const char* hipGetErrorString(hipError_t) { return "the mock refuses"; }
hipError_t hipRuntimeGetVersion(int* version) { return store(version, 60'342'134); }
hipError_t hipGetDeviceCount(int* count) {
  *count = processors().size();
  return *count ? hipSuccess : hipErrorNoDevice;
}
hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) { return store(device, ordinal); }
hipError_t hipGetDevice(int* device) { return store(device, current_device); }
hipError_t hipSetDevice(int device) { return store(&current_device, device); }
hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t) { return store(bytes, MEMORY_BYTES); }
hipError_t hipMemGetInfo(size_t* free, size_t* total) { return store(free, *total = MEMORY_BYTES); }

hipError_t hipDeviceGetName(char* name, int capacity, hipDevice_t device) {
  snprintf(name, capacity, "Mock GPU %d", device);
  return hipSuccess;
}

hipError_t hipGetDevicePropertiesR0000(hipDeviceProp_tR0000* properties, int device) {
  memset((void*)properties, '?', sizeof *properties);
  strcpy(properties->gcnArchName, (processors().at(device) + ":sramecc+:xnack-").c_str());
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  switch (attribute) {
    case hipDeviceAttributeMaxThreadsPerBlock: return store(value, 1024);
    case hipDeviceAttributeMaxSharedMemoryPerBlock: return store(value, int(SHARED_BYTES));
    case hipDeviceAttributeMultiprocessorCount: return store(value, 110);
    default: return complain("an unknown attribute of a device");
  }
}

hipError_t hipMalloc(void** address, size_t bytes) {
  if (thread_captures) return complain("an allocation during a capture");
  if (bytes > MEMORY_BYTES) return hipErrorOutOfMemory;
  if (posix_memalign(address, 256, bytes)) return hipErrorOutOfMemory;
  // As any float this is NaN.
  memset(*address, 0xff, bytes);
  std::lock_guard lock(allocating);
  allocations[(char*)*address] = bytes;
  return hipSuccess;
}

hipError_t hipFree(void* address) {
  std::lock_guard lock(allocating);
  if (!allocations.erase((char*)address)) return complain("freeing what was not allocated");
  free(address);
  return hipSuccess;
}

hipError_t hipHostMalloc(void** address, size_t bytes, unsigned) { return store(address, malloc(bytes)); }
hipError_t hipHostFree(void* address) {
  free(address);
  return hipSuccess;
}

#if HIP_VERSION_MAJOR < 7
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void* from, size_t bytes, hipStream_t stream) {
#else
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, const void* from, size_t bytes, hipStream_t stream) {
#endif
  return copy(to, from, bytes, true, false, stream);
}
hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
  return copy(to, from, bytes, false, true, stream);
}
hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
  return copy(to, from, bytes, true, true, stream);
}
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t bytes, hipStream_t stream) {
  if (!is_on_device(to, bytes)) return complain("a fill is out of bounds");
  return enqueue(stream, [=] { memset(to, value, bytes); });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  if (flags != hipStreamNonBlocking) return complain("a stream that waits for others");
  return store(stream, new ihipStream_t{current_device, {}});
}
hipError_t hipStreamDestroy(hipStream_t stream) {
  return stream->pending.empty() ? destroy(stream) : complain("a stream ends with work that nothing waited for");
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
  if (stream->is_capturing) return complain("a wait during a capture");
  for (auto& work : stream->pending) work();
  return store(&stream->pending, {});
}
hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
  return enqueue(stream, [=] { function(data); });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  if (mode != hipStreamCaptureModeThreadLocal || !stream->pending.empty()) return complain("a careless capture");
  if (FILE* log = fopen(setting("MOCK_LOG").c_str(), "w")) fclose(log);
  return store(&stream->is_capturing, thread_captures = true);
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  stream->is_capturing = thread_captures = false;
  *graph = new ihipGraph{stream->pending};
  return store(&stream->pending, {});
}
hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(graph); }
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned long long) {
  return store(executable, new hipGraphExec{graph->work});
}
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return destroy(executable); }
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return enqueue(stream, [=] {
    for (auto& work : executable->work) work();
  });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return store(event, new ihipEvent_t); }
hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(); });
}
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return store(milliseconds, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  // The numbers of LLVM's "User Guide for AMDGPU Backend".
  static const std::map<std::string, unsigned> MACHINES = {{"gfx90a", 0x3f}, {"gfx1100", 0x41}, {"gfx942", 0x4c}};
  constexpr unsigned char AMDGPU_HSA = 64, CODE_OBJECT_V5 = 3;
  auto header = (const Elf64_Ehdr*)image;
  if (memcmp(image, ELFMAG, SELFMAG) || header->e_type != ET_DYN || header->e_machine != EM_AMDGPU ||
      header->e_ident[EI_OSABI] != AMDGPU_HSA || header->e_ident[EI_ABIVERSION] != CODE_OBJECT_V5)
    return complain("not a code object", hipErrorInvalidImage);
  if ((header->e_flags & 0xff) != MACHINES.at(processors().at(current_device))) return hipErrorNoBinaryForGpu;
  // HIP too finds the end of the file from its table of sections.
  return store(module, new ihipModule_t{{(char*)image, header->e_shoff + header->e_shnum * header->e_shentsize}});
}
hipError_t hipModuleUnload(hipModule_t module) { return destroy(module); }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  *function = compile_for_host(module->code_object, name);
  return *function ? hipSuccess : hipErrorNotFound;
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t function) {
  switch (attribute) {
    case HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return store(value, int(function->threads));
    case HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return store(value, 0);
    default: return complain("an unknown attribute of a kernel");
  }
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                                 unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                 hipStream_t stream, void** parameters, void** extra) {
  if (!blocks || blocks_y * blocks_z * threads_y * threads_z != 1 || threads != function->threads ||
      shared_bytes > SHARED_BYTES || extra)
    return complain("a launch that does not fit its kernel");
  std::vector<uint64_t> values;
  for (unsigned at = 0; at < function->parameters; at++) values.push_back(*(uint64_t*)parameters[at]);
  return enqueue(stream, [=] { run_blocks(function, blocks, shared_bytes, values); });
}
}

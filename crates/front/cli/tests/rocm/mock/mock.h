// One library that stands in for HIP, rocBLAS and MIOpen. Its functions are defined against AMD's own declarations.
//
// MOCK_GPUS lists its processors, as in "gfx1036,gfx90a". MOCK_WRONG names a library that gives wrong answers, and
// MOCK_FAILING one that fails. What a real runtime would let pass, or crash on, it reports in lines that start "mock:".
#pragma once

#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>

#include <functional>
#include <string>
#include <vector>

#if HIP_VERSION_MAJOR < 6
// ROCm 6 gave these their suffix, and kept them as they were.
typedef hipDeviceProp_t hipDeviceProp_tR0000;
extern "C" decltype(hipGetDeviceProperties) hipGetDevicePropertiesR0000;
#else
#include <hip/hip_deprecated.h>
#endif

#if __has_include(<rocblas/rocblas.h>) && __has_include(<miopen/miopen.h>)
#define HAS_LIBRARY_HEADERS
#include <miopen/miopen.h>
#include <rocblas/rocblas.h>
#else
#include "without_headers.h"
#endif

constexpr unsigned SHARED_BYTES = 64 << 10;

struct ihipModuleSymbol_t {
  void* entry;
  unsigned parameters, threads, wavefront;
};

std::string setting(const char* name);
// Says what the caller did wrong.
hipError_t complain(const std::string& mistake, hipError_t status = hipErrorInvalidValue);
bool is_on_device(const void* start, size_t bytes);
// Work waits until its stream is synchronised, or goes into the graph that is being captured.
hipError_t enqueue(hipStream_t stream, std::function<void()> work);
bool is_capturing(hipStream_t stream);

// Null if the code object is not sound, or lacks the kernel.
hipFunction_t compile_for_host(const std::string& code_object, const std::string& name);
void run_blocks(hipFunction_t kernel, unsigned blocks, unsigned shared_bytes, std::vector<uint64_t> parameters);

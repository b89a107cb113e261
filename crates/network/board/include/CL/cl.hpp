// The first C++ bindings, which distributions no longer ship, as the current ones in their compatible modes.
#pragma once
#pragma GCC system_header

#if __has_include_next(<CL/cl.hpp>)
#include_next <CL/cl.hpp>
#else
#ifndef CL_HPP_TARGET_OPENCL_VERSION
#define CL_HPP_TARGET_OPENCL_VERSION 120
#endif
#ifndef CL_HPP_MINIMUM_OPENCL_VERSION
#define CL_HPP_MINIMUM_OPENCL_VERSION 110
#endif
#if defined(__CL_ENABLE_EXCEPTIONS) && !defined(CL_HPP_ENABLE_EXCEPTIONS)
#define CL_HPP_ENABLE_EXCEPTIONS
#endif
#define CL_HPP_ENABLE_PROGRAM_CONSTRUCTION_FROM_ARRAY_COMPATIBILITY 1
#define CL_HPP_ENABLE_SIZE_T_COMPATIBILITY
#include <CL/opencl.hpp>
#endif

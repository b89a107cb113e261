/* The vendor's hosts use the calls of OpenCL 1.2 and choose no version; today's headers would warn of both. */
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#endif
#include_next <CL/cl_version.h>

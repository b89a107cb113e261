/* SDx put its extensions in this header, so its host programs include no other. */
#pragma GCC system_header

#include_next <CL/cl_ext.h>
#include <CL/cl_ext_xilinx.h>

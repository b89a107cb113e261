/* Kernway's header for cl_wwu_dcl: adding nodes while a program runs. See docs/from-dopencl.md. */
#ifndef CL_WWU_DCL_H_
#define CL_WWU_DCL_H_

#include <CL/cl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define cl_wwu_dcl 1

typedef struct _cl_compute_node_WWU *cl_compute_node_WWU;
typedef cl_uint cl_compute_node_info_WWU;

/* Errors */
#define CL_INVALID_NODE_FILE_WWU (-2001)
#define CL_INVALID_NODE_NAME_WWU (-2002)
#define CL_INVALID_NODE_WWU (-2003)
#define CL_CONNECTION_ERROR_WWU (-2004)
#define CL_IO_ERROR_WWU (-2005)
#define CL_PROTOCOL_ERROR_WWU (-2006)

/* For clGetComputeNodeInfoWWU */
#define CL_NODE_PLATFORM_WWU 0x0800
#define CL_NODE_REFERENCE_COUNT_WWU 0x0801
#define CL_NODE_URL_WWU 0x0802
#define CL_NODE_PROFILE_WWU 0x0803
#define CL_NODE_VERSION_WWU 0x0804
#define CL_NODE_NAME_WWU 0x0805
#define CL_NODE_VENDOR_WWU 0x0806
#define CL_NODE_EXTENSIONS_WWU 0x0807
#define CL_NODE_AVAILABLE_WWU 0x0808

/* Declares a function, and NAME_fn for the pointer that clGetExtensionFunctionAddressForPlatform gives. */
#define KERNWAY_FUNCTION(result, name, parameters)          \
    extern CL_API_ENTRY result CL_API_CALL name parameters; \
    typedef result(CL_API_CALL *name##_fn) parameters

/* Connects to the node at `address`, HOST[:PORT], and adds its devices to the platform. */
KERNWAY_FUNCTION(cl_compute_node_WWU, clCreateComputeNodeWWU,
                 (cl_platform_id platform, const char *address,
                  void (*on_change)(cl_compute_node_WWU node, cl_int status, void *data), void *data, cl_int *error));

KERNWAY_FUNCTION(cl_int, clRetainComputeNodeWWU, (cl_compute_node_WWU node));

KERNWAY_FUNCTION(cl_int, clReleaseComputeNodeWWU, (cl_compute_node_WWU node));

KERNWAY_FUNCTION(cl_int, clGetComputeNodesWWU,
                 (cl_platform_id platform, cl_uint room, cl_compute_node_WWU *nodes, cl_uint *count));

KERNWAY_FUNCTION(cl_int, clGetComputeNodeInfoWWU,
                 (cl_compute_node_WWU node, cl_compute_node_info_WWU name, size_t room, void *value, size_t *size));

KERNWAY_FUNCTION(cl_int, clGetDeviceIDsFromComputeNodeWWU,
                 (cl_compute_node_WWU node, cl_device_type type, cl_uint room, cl_device_id *devices, cl_uint *count));

/* A context with all the devices of these nodes. */
KERNWAY_FUNCTION(cl_context, clCreateContextFromComputeNodesWWU,
                 (const cl_context_properties *properties, cl_int count, const cl_compute_node_WWU *nodes,
                  void(CL_CALLBACK *on_error)(const char *, const void *, size_t, void *), void *data, cl_int *error));

#undef KERNWAY_FUNCTION

#ifdef __cplusplus
}
#endif

#endif

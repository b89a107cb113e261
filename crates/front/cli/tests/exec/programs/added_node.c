/* Adds the node in its argument while it runs, and prints that node's address and the platform's count of devices. */
#include "common.h"
#include <CL/cl_wwu_dcl.h>

int main(int count, char **arguments) {
    EXPECT(count, 2);
    cl_int code;
    char address[256];
    OK(clGetPlatformIDs(1, &platform, NULL));
    cl_compute_node_WWU node = clCreateComputeNodeWWU(platform, arguments[1], NULL, NULL, &code);
    OK(code);
    OK(clGetComputeNodeInfoWWU(node, CL_NODE_URL_WWU, sizeof address, address, NULL));
    OK(clReleaseContext(clCreateContextFromComputeNodesWWU(NULL, 1, &node, NULL, NULL, &code)));
    set_up();
    printf("%s %u\n", address, device_count);
}

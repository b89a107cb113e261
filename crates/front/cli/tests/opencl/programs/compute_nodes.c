/* Starts with one node. Its arguments are another node's address and process. */
#include <semaphore.h>
#include <signal.h>

#include "support.h"

typedef void *node;
node clCreateComputeNodeWWU(cl_platform_id, const char *, void (*)(node, cl_int, void *), void *, cl_int *);
cl_int clReleaseComputeNodeWWU(node);
cl_int clGetComputeNodesWWU(cl_platform_id, cl_uint, node *, cl_uint *);
cl_int clGetComputeNodeInfoWWU(node, cl_uint, size_t, void *, size_t *);
cl_int clGetDeviceIDsFromComputeNodeWWU(node, cl_device_type, cl_uint, cl_device_id *, cl_uint *);
cl_context clCreateContextFromComputeNodesWWU(const cl_context_properties *, cl_int, const node *, void *, void *, cl_int *);
enum { INVALID_NODE_NAME = -2002, INVALID_NODE = -2003, NODE_URL = 0x802, NODE_AVAILABLE = 0x808 };

static void on_loss(node lost, cl_int status, void *signal) { sem_post(signal); }

int main(int count, char **arguments) {
    node nodes[2];
    cl_uint number;
    char url[64];
    sem_t lost;
    sem_init(&lost, 0, 0);
    EXPECT_CODE(clCreateComputeNodeWWU(NULL, "no such thing", NULL, NULL, &code), INVALID_NODE_NAME);
    node added = clCreateComputeNodeWWU(NULL, arguments[1], NULL, NULL, &code);
    OK(clGetComputeNodeInfoWWU(added, NODE_URL, sizeof url, url, NULL));
    OK(strcmp(url, arguments[1]));
    OK(clReleaseComputeNodeWWU(added));
    EXPECT(clReleaseComputeNodeWWU(added), INVALID_NODE);
    OK(clGetDeviceIDs(NULL, CL_DEVICE_TYPE_ALL, 0, NULL, &number));
    EXPECT(number, 1);

    added = clCreateComputeNodeWWU(NULL, arguments[1], on_loss, &lost, &code);
    OK(clGetComputeNodesWWU(NULL, 2, nodes, &number));
    EXPECT(number == 2 && nodes[1] == added, 1);
    context = clCreateContextFromComputeNodesWWU(NULL, 2, nodes, NULL, NULL, &code);
    OK(clGetDeviceIDsFromComputeNodeWWU(nodes[0], CL_DEVICE_TYPE_CPU, 1, devices, &device_count));
    queues[0] = clCreateCommandQueue(context, devices[0], 0, NULL);

    OK(kill(atoi(arguments[2]), SIGKILL));
    sem_wait(&lost);
    OK(clGetComputeNodeInfoWWU(added, NODE_AVAILABLE, sizeof number, &number, NULL));
    EXPECT(number, CL_FALSE);
    EXPECT(result_on(queues[0], kernel_from("kernel void k(global long *out) { *out = 7; }", "k")), 7);
}

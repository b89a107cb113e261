#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static void in_child(void (*work)(void)) {
    int status;
    if (fork() == 0) work(), exit(0);
    wait(&status);
    OK(status);
}

static void fail(void) {
    EXPECT(clFinish(queues[0]), CL_INVALID_OPERATION);
    EXPECT_CODE(clCreateBuffer(context, 0, 4, NULL, &code), CL_INVALID_OPERATION);
    OK(clReleaseCommandQueue(queues[0]));
    OK(clReleaseContext(context));
}

int main(void) {
    OK(clGetPlatformIDs(1, &platform, NULL));
    in_child(set_up);
    set_up();
    cl_kernel kernel = kernel_from("kernel void k(global long *out) { *out = 7; }", "k");
    in_child(fail);
    EXPECT(result_on(queues[0], kernel), 7);
}

/* Prints each parameter of the first device that it knows. */
#include "support.h"

int main(void) {
    static unsigned char value[1 << 14];
    size_t size;
    set_up();
    for (cl_device_info name = CL_DEVICE_TYPE; name <= CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED; name++) {
        if (clGetDeviceInfo(devices[0], name, sizeof value, value, &size) != CL_SUCCESS) continue;
        printf("%x ", name);
        for (size_t i = 0; i < size; i++) printf("%02x", value[i]);
        puts("");
    }
    OK(clGetDeviceInfo(devices[0], CL_DEVICE_EXTENSIONS, sizeof value, value, NULL));
    printf("extensions %s\n", value);
}

#include "support.h"

int main(void) {
    char name[64];
    if (clGetPlatformIDs(1, &platform, NULL) != CL_SUCCESS) return puts("no platform") < 0;
    OK(clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL));
    code = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, NULL, &device_count);
    EXPECT(code, device_count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND);
    printf("%s: %u devices\n", name, device_count);
}

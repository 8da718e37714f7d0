/* Stands in for NVIDIA's driver. `cuInit` returns MOCK_CU_INIT, and the one device cannot be opened. */

#include <stdlib.h>

enum { SUCCESS = 0, DEVICE_UNAVAILABLE = 46 };

int cuInit(unsigned flags) { return atoi(getenv("MOCK_CU_INIT")); }

int cuDeviceGetCount(int *count) {
  *count = 1;
  return SUCCESS;
}

int cuDeviceGet(int *device, int number) { return DEVICE_UNAVAILABLE; }

int cuGetErrorString(int error, const char **text) {
  *text = "the mock has failed";
  return SUCCESS;
}

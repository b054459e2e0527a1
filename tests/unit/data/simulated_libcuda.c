/* A simulated NVIDIA driver. It runs no PTX: it checks how it is called, and adds on the CPU.
 *
 * SIM_GPUS     each GPU's compute capability as two digits, such as "75,80"
 * SIM_CUDA     the driver's CUDA version, such as 12040
 * SIM_FAIL     a call and the status that it returns, such as "cuInit 803"
 * SIM_KERNEL   "wrong" or "idle": how the kernel misbehaves on the last GPU
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef CUDA_HEADER /* -DCUDA_HEADER='<cuda.h>' has the compiler compare these signatures with NVIDIA's */
#include CUDA_HEADER
#else
typedef int CUresult, CUdevice, CUdevice_attribute;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream;
#endif

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
/* Handles need all 64 bits, so that one cut down to an int is refused. */
#define HANDLE(n) ((void *)(0x7000000000 + (intptr_t)(n)))
#define REQUIRE(condition, status) if (!(condition)) return status
#define ENTER REQUIRE(!failure(__func__), failure(__func__))

static int started, current = -1;
static char *ptx;

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }
static int gpus(void) { return (strlen(setting("SIM_GPUS")) + 1) / 3; }
static int failure(const char *call) {
  const char *fail = setting("SIM_FAIL");
  size_t length = strlen(call);
  return strncmp(fail, call, length) == 0 && fail[length] == ' ' ? atoi(fail + length) : 0;
}

CUresult cuGetErrorName(CUresult status, const char **name) {
  *name = status == 999 ? "CUDA_ERROR_UNKNOWN" : NULL;
  return *name ? 0 : INVALID_VALUE;
}
CUresult cuDriverGetVersion(int *version) { ENTER; *version = atoi(setting("SIM_CUDA")); return 0; }
CUresult cuInit(unsigned flags) { ENTER; REQUIRE(gpus(), NO_DEVICE); started = !flags; return 0; }
CUresult cuDeviceGetCount(int *count) { REQUIRE(started, NOT_INITIALIZED); *count = gpus(); return 0; }
CUresult cuDeviceGet(CUdevice *device, int index) { *device = index; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  ENTER;
  snprintf(name, size, "Simulated %d", device);
  return 0;
}
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) { *bytes = 16ull << 30; return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  REQUIRE(attribute == 75 || attribute == 76, INVALID_VALUE);
  *value = setting("SIM_GPUS")[3 * device + attribute - 75] - '0';
  return 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER;
  *context = HANDLE(device);
  return 0;
}
#ifndef BEFORE_CUDA_11
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { current = -1; return 0; }
#endif
CUresult cuCtxSetCurrent(CUcontext context) {
  intptr_t device = (intptr_t)context - (intptr_t)HANDLE(0);
  REQUIRE(device >= 0 && device < gpus(), INVALID_CONTEXT);
  current = device;
  return 0;
}
CUresult cuCtxSynchronize(void) { ENTER; return 0; }
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  REQUIRE(current >= 0, INVALID_CONTEXT);
  ptx = strdup(image);
  *module = HANDLE(100);
  return 0;
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  char entry[100];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  REQUIRE(module == HANDLE(100) && strstr(ptx, entry), NOT_FOUND);
  *function = HANDLE(200);
  return 0;
}
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) { ENTER; *address = (uintptr_t)malloc(size); return 0; }
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) { memcpy((void *)to, from, size); return 0; }
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) { memcpy(to, (void *)from, size); return 0; }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
  REQUIRE(function == HANDLE(200) && grid_y * grid_z * block_y * block_z == 1, INVALID_VALUE);
  REQUIRE(block_x <= 1024 && !shared && !stream && !extra, INVALID_VALUE);
  uint32_t *left = *(uint32_t **)parameters[0], *right = *(uint32_t **)parameters[1];
  uint32_t *sum = *(uint32_t **)parameters[2], length = *(uint32_t *)parameters[3];
  const char *fault = current == gpus() - 1 ? setting("SIM_KERNEL") : "";
  if (strcmp(fault, "idle") == 0) return 0;
  for (uint32_t i = 0; i < grid_x * block_x && i < length; i++) sum[i] = left[i] + right[i];
  if (strcmp(fault, "wrong") == 0) sum[length - 1] ^= 1;
  return 0;
}

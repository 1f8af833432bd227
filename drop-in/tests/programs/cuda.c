/* Stands in for CUDA's driver. The device's memory faults when the CPU touches it, and only
 * cuMemcpy reaches the bytes behind it, in the context that they belong to. */
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

enum { BYTES = 16 << 20, SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201 };
enum { CONTEXT = 1, MEMORY_TYPE = 2, ON_DEVICE = 2 };
static char *device, behind[BYTES];
static size_t used;
static _Thread_local int contexts;

static int is_on_device(const char *at) { return device && at >= device && at < device + used; }
static char *reach(char *at) { return is_on_device(at) ? behind + (at - device) : at; }

int cuInit(unsigned flags) { return SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int number) { return *context = behind, SUCCESS; }

int cuMemAlloc_v2(void **at, size_t bytes) {
    if (!device) device = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *at = device + used;
    used += bytes;
    return used <= BYTES ? SUCCESS : INVALID_VALUE;
}

int cuPointerGetAttribute(void *value, int attribute, char *at) {
    if (!is_on_device(at)) return INVALID_VALUE;
    if (attribute == CONTEXT) *(void **)value = behind;
    if (attribute == MEMORY_TYPE) *(int *)value = ON_DEVICE;
    return SUCCESS;
}

int cuCtxPushCurrent_v2(void *context) { return contexts++, SUCCESS; }
int cuCtxPopCurrent_v2(void **context) { return contexts-- ? SUCCESS : INVALID_CONTEXT; }
int cuStreamSynchronize(void *stream) { return contexts ? SUCCESS : INVALID_CONTEXT; }

int cuMemcpy(char *to, char *from, size_t bytes) {
    if (!contexts) return INVALID_CONTEXT;
    memcpy(reach(to), reach(from), bytes);
    return SUCCESS;
}

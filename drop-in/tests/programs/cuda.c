/* Stands in for CUDA's driver. The device's memory faults when the CPU touches it, and only
 * a copy reaches the bytes behind it, in the context that they belong to. */
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

enum { BYTES = 16 << 20, SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201 };
enum { LONGEST_PITCH = 64 << 10 };
enum { CONTEXT = 1, MEMORY_TYPE = 2, ON_DEVICE = 2 };
static char *device, behind[BYTES];
static size_t used;
static _Thread_local int contexts;
int copies;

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

int cuMemcpyAsync(char *to, char *from, size_t bytes, void *stream) {
    if (!contexts) return INVALID_CONTEXT;
    memcpy(reach(to), reach(from), bytes);
    return copies++, SUCCESS;
}

struct side { size_t x, y; int memory_type; void *host; char *address; void *array; size_t pitch; };
struct rows { struct side from, to; size_t bytes, count; };

int cuMemcpy2DAsync_v2(const struct rows *rows, void *stream) {
    struct side from = rows->from, to = rows->to;
    if (!contexts) return INVALID_CONTEXT;
    if (to.pitch < rows->bytes || to.pitch > LONGEST_PITCH) return INVALID_VALUE;
    for (size_t k = 0; k < rows->count; k++)
        memcpy(reach(to.address + k * to.pitch), reach(from.address + k * from.pitch), rows->bytes);
    return copies++, SUCCESS;
}

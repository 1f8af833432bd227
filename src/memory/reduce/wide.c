/* Accumulate kernels for the floating-point types that Rust lacks. */
#include <stddef.h>
#include <string.h>

/* As `Blocks` in span.rs and `Op` in element.rs. */
struct blocks {
    char *to;
    const char *from;
    ptrdiff_t to_stride, from_stride;
    size_t len, count;
};
enum { SUM, PRODUCT, MIN, MAX, MIN_LOC = 10 };

#ifdef __x86_64__
typedef __float128 quad;
#else
typedef long double quad;
#endif
_Static_assert(sizeof(long double) == 16 && sizeof(quad) == 16, "see Element::size");

/* Elements may be unaligned, so they are read and written with memcpy. */
#define EACH_ELEMENT(b, size, to, from)                                                            \
    for (size_t block = 0; block < (b)->count; block++)                                            \
        for (size_t at = 0; at + (size) <= (b)->len &&                                             \
                            (to = (b)->to + (ptrdiff_t)block * (b)->to_stride + at,                \
                             from = (b)->from + (ptrdiff_t)block * (b)->from_stride + at, 1);      \
             at += (size))

/* `components` is 1 for a real type and 2 for a complex one. */
#define COMBINE(name, type)                                                                        \
    void name(const struct blocks *blocks, int op, size_t components) {                            \
        const size_t size = components * sizeof(type);                                             \
        char *to;                                                                                  \
        const char *from;                                                                          \
        EACH_ELEMENT(blocks, size, to, from) {                                                     \
            type a[2] = {0, 0}, b[2] = {0, 0};                                                     \
            memcpy(a, to, size);                                                                   \
            memcpy(b, from, size);                                                                 \
            const type real = a[0];                                                                \
            if (op == SUM) {                                                                       \
                a[0] += b[0];                                                                      \
                a[1] += b[1];                                                                      \
            } else if (op == PRODUCT) {                                                            \
                a[0] = real * b[0] - a[1] * b[1];                                                  \
                a[1] = real * b[1] + a[1] * b[0];                                                  \
            } else if (op == MIN ? b[0] < real : b[0] > real) {                                    \
                a[0] = b[0];                                                                       \
            }                                                                                      \
            memcpy(to, a, size);                                                                   \
        }                                                                                          \
    }

COMBINE(farside_combine_long_double, long double)
COMBINE(farside_combine_quad, quad)

void farside_locate_long_double(const struct blocks *blocks, int op) {
    struct { long double value; int index; } old, new;
    const size_t size = sizeof old.value + sizeof old.index;
    char *to;
    const char *from;
    EACH_ELEMENT(blocks, size, to, from) {
        memcpy(&old, to, size);
        memcpy(&new, from, size);
        const int better = op == MIN_LOC ? new.value < old.value : new.value > old.value;
        if (better || (new.value == old.value && new.index < old.index)) memcpy(to, &new, size);
    }
}

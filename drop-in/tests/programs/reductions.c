/* Every predefined operation on every type that the standard allows it, against C's arithmetic. */
#include "check.h"
#include <complex.h>
#include <stdbool.h>

enum { ITEMS = 6 };
static const int TARGETS[ITEMS] = {0, 0, 3, 5, -2, 4}, OPERANDS[ITEMS] = {0, 2, 0, 5, 3, -7};
static MPI_Win win;
static void *memory;

/* Fetches and applies items 0, 1 and 2 each in another way, and the rest through a derived type. */
static void apply(MPI_Datatype type, MPI_Op op, char *operands, char *old) {
    MPI_Aint lower, extent;
    MPI_Datatype rest;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_create_indexed_block(ITEMS - 3, 1, (int[]){3, 4, 5}, type, &rest);
    MPI_Type_commit(&rest);
    MPI_Win_fence(0, win);
    MPI_Fetch_and_op(operands, old, type, right, 0, op, win);
    MPI_Get_accumulate(operands + extent, 1, type, old + extent, 1, type, right, extent, 1, type,
                       op, win);
    MPI_Fetch_and_op(NULL, old + 2 * extent, type, right, 2 * extent, MPI_NO_OP, win);
    MPI_Accumulate(operands + 2 * extent, 1, type, right, 2 * extent, 1, type, op, win);
    MPI_Get_accumulate(operands + 3 * extent, 3, type, old, 1, rest, right, 0, 1, rest, op, win);
    MPI_Win_fence(0, win);
    MPI_Type_free(&rest);
}

/* `result` is an expression of the target `a` and the operand `b`. */
#define TRY(T, type, op, make, equal, result)                                                \
    if (type != MPI_DATATYPE_NULL) {                                                         \
        T *items = memory, operands[ITEMS], old[ITEMS];                                      \
        for (int k = 0; k < ITEMS; k++)                                                      \
            items[k] = make(T, TARGETS[k], k), operands[k] = make(T, OPERANDS[k], 5 - k);    \
        apply(type, op, (char *)operands, (char *)old);                                      \
        for (int k = 0; k < ITEMS; k++) {                                                    \
            T a = make(T, TARGETS[k], k), b = operands[k], wanted = result;                  \
            (void)b;                                                                         \
            CHECK_THAT(equal(old[k], a) && equal(items[k], wanted), #op " on " #type " %d", k); \
        }                                                                                    \
    }

#define SCALAR(T, value, k) ((T)(value))
#define COMPLEX(T, value, k) ((T)((value) + (k) * I))
#define PAIR(T, value, k) ((T){value, k})
#define SAME(x, y) ((x) == (y))
#define SAME_PAIR(x, y) ((x).value == (y).value && (x).index == (y).index)

#define MOVES(T, type, make, equal) \
    TRY(T, type, MPI_REPLACE, make, equal, b) TRY(T, type, MPI_NO_OP, make, equal, a)
#define FIELD(T, type, make)                                                              \
    MOVES(T, type, make, SAME) TRY(T, type, MPI_SUM, make, SAME, a + b)                   \
    TRY(T, type, MPI_PROD, make, SAME, a * b)
#define REAL(T, type)                                                                     \
    FIELD(T, type, SCALAR) TRY(T, type, MPI_MIN, SCALAR, SAME, a < b ? a : b)             \
    TRY(T, type, MPI_MAX, SCALAR, SAME, a > b ? a : b)
#define BITS(T, type)                                                                     \
    TRY(T, type, MPI_BAND, SCALAR, SAME, a & b) TRY(T, type, MPI_BOR, SCALAR, SAME, a | b) \
    TRY(T, type, MPI_BXOR, SCALAR, SAME, a ^ b)
#define LOGICAL(T, type)                                                                  \
    TRY(T, type, MPI_LAND, SCALAR, SAME, a && b) TRY(T, type, MPI_LOR, SCALAR, SAME, a || b) \
    TRY(T, type, MPI_LXOR, SCALAR, SAME, !a != !b)
#define INTEGER(T, type) REAL(T, type) BITS(T, type) LOGICAL(T, type)
#define BETTER(order) (a.value order b.value || (a.value == b.value && a.index < b.index) ? a : b)
#define LOCATED(Value, Index, type)                                                       \
    {                                                                                     \
        typedef struct { Value value; Index index; } Pair;                                \
        MOVES(Pair, type, PAIR, SAME_PAIR)                                                \
        TRY(Pair, type, MPI_MINLOC, PAIR, SAME_PAIR, BETTER(<))                           \
        TRY(Pair, type, MPI_MAXLOC, PAIR, SAME_PAIR, BETTER(>))                           \
    }

static void c_types(void) {
    INTEGER(char, MPI_CHAR) INTEGER(wchar_t, MPI_WCHAR) INTEGER(signed char, MPI_SIGNED_CHAR)
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR) INTEGER(short, MPI_SHORT)
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT) INTEGER(int, MPI_INT)
    INTEGER(unsigned, MPI_UNSIGNED) INTEGER(long, MPI_LONG)
    INTEGER(unsigned long, MPI_UNSIGNED_LONG) INTEGER(long long, MPI_LONG_LONG)
    INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG)
    INTEGER(int8_t, MPI_INT8_T) INTEGER(int16_t, MPI_INT16_T) INTEGER(int32_t, MPI_INT32_T)
    INTEGER(int64_t, MPI_INT64_T) INTEGER(uint8_t, MPI_UINT8_T) INTEGER(uint16_t, MPI_UINT16_T)
    INTEGER(uint32_t, MPI_UINT32_T) INTEGER(uint64_t, MPI_UINT64_T)
    INTEGER(MPI_Aint, MPI_AINT) INTEGER(MPI_Offset, MPI_OFFSET) INTEGER(MPI_Count, MPI_COUNT)
    BITS(unsigned char, MPI_BYTE) LOGICAL(bool, MPI_C_BOOL) LOGICAL(bool, MPI_CXX_BOOL)
    REAL(float, MPI_FLOAT) REAL(double, MPI_DOUBLE) REAL(long double, MPI_LONG_DOUBLE)
    FIELD(float complex, MPI_C_FLOAT_COMPLEX, COMPLEX)
    FIELD(double complex, MPI_C_DOUBLE_COMPLEX, COMPLEX)
    FIELD(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX)
    FIELD(float complex, MPI_CXX_FLOAT_COMPLEX, COMPLEX)
    FIELD(double complex, MPI_CXX_DOUBLE_COMPLEX, COMPLEX)
    FIELD(long double complex, MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX)
    LOCATED(short, int, MPI_SHORT_INT) LOCATED(int, int, MPI_2INT) LOCATED(long, int, MPI_LONG_INT)
    LOCATED(float, int, MPI_FLOAT_INT) LOCATED(double, int, MPI_DOUBLE_INT)
    LOCATED(long double, int, MPI_LONG_DOUBLE_INT)
}

static void fortran_types(void) {
    MPI_Datatype integer, real, complex_number;
    MPI_Type_create_f90_integer(12, &integer);
    MPI_Type_create_f90_real(12, MPI_UNDEFINED, &real);
    MPI_Type_create_f90_complex(5, MPI_UNDEFINED, &complex_number);
    INTEGER(int64_t, integer) REAL(double, real) FIELD(float complex, complex_number, COMPLEX)
    INTEGER(MPI_Fint, MPI_INTEGER) INTEGER(int8_t, MPI_INTEGER1) INTEGER(int16_t, MPI_INTEGER2)
    INTEGER(int32_t, MPI_INTEGER4) INTEGER(int64_t, MPI_INTEGER8) LOGICAL(MPI_Fint, MPI_LOGICAL)
    REAL(float, MPI_REAL) REAL(double, MPI_DOUBLE_PRECISION) REAL(float, MPI_REAL4)
    REAL(double, MPI_REAL8)
    FIELD(float complex, MPI_COMPLEX, COMPLEX) FIELD(double complex, MPI_DOUBLE_COMPLEX, COMPLEX)
    FIELD(float complex, MPI_COMPLEX8, COMPLEX) FIELD(double complex, MPI_COMPLEX16, COMPLEX)
#ifdef MPI_REAL16
    REAL(_Float128, MPI_REAL16)
#endif
    LOCATED(MPI_Fint, MPI_Fint, MPI_2INTEGER) LOCATED(float, float, MPI_2REAL)
    LOCATED(double, double, MPI_2DOUBLE_PRECISION)
}

int main(void) {
    begin();
    win = allocate(ITEMS * sizeof(long double complex), MPI_COMM_WORLD, &memory);
    c_types();
    fortran_types();
    MPI_Win_free(&win);
    return end();
}

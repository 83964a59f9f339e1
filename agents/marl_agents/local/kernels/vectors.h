// Vectors of numbers, in either precision.
//
// An operand is a float, or with BFLOAT16 its upper half. A word is 32 bits of operands. The processor
// multiplies word by word, and always sums in float32.

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16, REGISTERS = 32 };
#else
enum { LANES = 8, REGISTERS = 16 };
#endif

enum { CACHE_LINE = 64 };  // bytes

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define ALIGNED __attribute__((aligned(64)))
#define VECTOR __attribute__((vector_size(4 * LANES), aligned(4)))

typedef uint32_t Word __attribute__((may_alias));
typedef uint32_t Words VECTOR;
typedef float Floats VECTOR;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE Floats larger(Floats a, Floats b) {
#ifdef __AVX512F__
    return _mm512_max_ps(a, b);
#else
    return _mm256_max_ps(a, b);
#endif
}

INLINE float sum_of_lanes(Floats numbers) {
#ifdef __AVX512F__
    return _mm512_reduce_add_ps(numbers);
#else
    __m128 half = _mm256_castps256_ps128(numbers) + _mm256_extractf128_ps(numbers, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
#endif
}

#if BFLOAT16
typedef uint16_t Operand;
enum { PER_WORD = 2 };

INLINE Operand to_operand(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;  // the nearest, or of two the even one
}

// The first `count` operands, and then zeros.
INLINE Floats to_floats(const Operand *operands, int count) {
    return (Floats)((Words)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1 << count) - 1, operands)) << 16);
}

// Each lane's word holds that lane of PER_WORD vectors.
INLINE Words to_words(const Floats *numbers) {
    return ((Words)numbers[0] + 0x8000) >> 16 | (((Words)numbers[1] + 0x8000) & 0xFFFF0000);
}

INLINE Floats multiply_add(Floats sums, Word left, Words right) {
    return _mm512_dpbf16_ps(sums, (__m512bh)_mm512_set1_epi32(left), (__m512bh)right);
}
#else
typedef float Operand;
enum { PER_WORD = 1 };

INLINE Operand to_operand(float number) { return number; }
INLINE Words to_words(const Floats *numbers) { return (Words)numbers[0]; }

INLINE Floats to_floats(const Operand *operands, int count) {
    if (count == LANES) return *(const Floats *)operands;
    Floats numbers = {0};
    for (int lane = 0; lane < count; lane++) numbers[lane] = operands[lane];
    return numbers;
}

INLINE Floats multiply_add(Floats sums, Word left, Words right) {
    return sums + (Floats)(left + (Words){0}) * (Floats)right;
}
#endif

INLINE Floats choose(Words condition, Floats yes, Floats no) {
    return (Floats)((condition & (Words)yes) | (~condition & (Words)no));
}

// For x up to 0. With x = n ln 2 + rest, it is 2^n times a short series in the rest. Below -60 it is 0.
INLINE Floats exponential(Floats x) {
    const float whole = 0x1.8p23f;  // adding it rounds a number to a whole one, which is then in the lowest bits
    Floats shifted = x * 1.44269504f + whole, n = shifted - whole, rest = x - n * 0.693359375f + n * 2.12194440e-4f;
    Floats series = rest * (1.0f / 720) + 1.0f / 120;
    series = (((series * rest + 1.0f / 24) * rest + 1.0f / 6) * rest + 0.5f) * rest * rest + rest + 1;
    return choose((Words)(x < -60), (Floats){0}, series * (Floats)(((Words)shifted + 127) << 23));
}

// Numbers as 16-bit integers, of which AVX2 multiplies twice as many at a time as it does floats.
//
// A line is a row or a column of a matrix. It is kept as whole multiples of its own unit, which is its length over
// LENGTH. So no entry overflows 16 bits, and by the Cauchy-Schwarz inequality no product of two lines overflows 32.

enum { LENGTH = 32000 };  // with room for rounding

typedef int32_t Integers VECTOR;

// A sum of squares starts from this, so that squares which underflow are too small to matter.
static const float LEAST_SQUARES = 1e-30f;

// A line that is not finite has no finite unit, and so no finite product.
INLINE float unit_of(float squares) { return sqrtf(squares) / LENGTH; }

// Each lane's word holds the nearest integers to that lane of `first` and of `second`.
INLINE Words paired(Floats first, Floats second) {
    return ((Words)_mm256_cvtps_epi32(first) & 0xFFFF) | (Words)_mm256_cvtps_epi32(second) << 16;
}

// What the `sums` of a line's products with other lines stand for.
INLINE Floats in_units(Integers sums, float unit, Floats other_units) {
    return __builtin_convertvector(sums, Floats) * other_units * unit;
}

// Writes `count` `numbers` as integers, and returns their unit.
INLINE float to_integers(const float *numbers, int64_t count, int16_t *integers) {
    float squares = 0;
#pragma omp simd reduction(+ : squares) simdlen(32)
    for (int64_t at = 0; at < count; at++) squares += numbers[at] * numbers[at];
    float unit = unit_of(squares + LEAST_SQUARES), scale = 1 / unit;
    int64_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) {
        const Floats *some = (const Floats *)(numbers + at);
        __m256i packed = _mm256_packs_epi32(_mm256_cvtps_epi32(some[0] * scale), _mm256_cvtps_epi32(some[1] * scale));
        _mm256_storeu_si256((__m256i *)(integers + at), _mm256_permute4x64_epi64(packed, 0xD8));  // back into order
    }
    for (; at < count; at++) integers[at] = lrintf(numbers[at] * scale);
    return unit;
}

// Like a `Product` of one tile. A step is a pair of integers.
typedef struct {
    const Word *left;
    const Words *right;
    int64_t steps, left_row_gap, left_step_gap, right_step_gap, right_vector_gap;
    const char *ahead;
    int64_t fetched;  // at most a cache line
} IntegerTile;

INLINE void multiply_integers(IntegerTile tile, int rows, Integers (*out)[VECTORS]) {
    Integers sums[ROWS][VECTORS] = {0};
#pragma GCC unroll 2
    for (int64_t step = 0; step < tile.steps; step++) {
        if (tile.ahead) __builtin_prefetch(tile.ahead + step * tile.fetched, 0, 2);
        UNROLLED for (int row = 0; row < rows; row++) {
            __m256i left = _mm256_set1_epi32(tile.left[row * tile.left_row_gap + step * tile.left_step_gap]);
            UNROLLED for (int vector = 0; vector < VECTORS; vector++) {
                Words right = tile.right[step * tile.right_step_gap + vector * tile.right_vector_gap];
                sums[row][vector] += (Integers)_mm256_madd_epi16(left, (__m256i)right);
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int vector = 0; vector < VECTORS; vector++) out[row][vector] = sums[row][vector];
}

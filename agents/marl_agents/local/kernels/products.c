// The product of two large float32 matrices, computed in 16-bit integers.
//
// Both are first copied into narrow strips, in the order of reading. A strip of the left one then stays in the nearest
// cache while it meets some strips of the right one, which stay in the next (Goto and van de Geijn, 2008).

#include "vectors.h"
#include "tiles.h"
#include "integers.h"

enum { MOST_STEPS = 768, MOST_LINES = 3072 };  // of the part of a factor that is copied at once
enum { BAND = 96 };                            // the lines that a thread copies at a time
enum { SHARE = 192 };                          // the columns whose strips stay in a thread's cache
enum { COLUMNS = VECTORS * LANES, STEPS_AHEAD = 8 };

// A line is a row of the left factor or a column of the right one, and a step goes along it. One of the gaps is 1.
typedef struct {
    const float *numbers;
    int64_t line_gap, step_gap;
} Factor;

// A line in each lane: ROWS of the left factor's, or LANES of the right one's. Other lanes may hold anything.
typedef struct {
    Floats units;
    Words pairs[MOST_STEPS / 2 + 1];  // the spare one keeps each strip at the start of a cache line
} Strip;

typedef struct {
    Strip left[MOST_LINES / ROWS], right[MOST_LINES / LANES];
} Scratch;

int64_t scratch_bytes(void) { return sizeof(Scratch); }

// Of LANES vectors. Two shuffles transpose each quarter of the square, and then two quarters change places.
INLINE void transpose(Words *square) {
    UNROLLED for (int round = 0; round < 2; round++) {
        Words mixed[LANES];
        UNROLLED for (int half = 0; half < LANES; half += 4)
            UNROLLED for (int row = 0; row < 2; row++) {
                __m256i first = (__m256i)square[half + row], second = (__m256i)square[half + row + 2];
                mixed[half + 2 * row] = (Words)_mm256_unpacklo_epi32(first, second);
                mixed[half + 2 * row + 1] = (Words)_mm256_unpackhi_epi32(first, second);
            }
        UNROLLED for (int row = 0; row < LANES; row++) square[row] = mixed[row];
    }
    UNROLLED for (int row = 0; row < 4; row++) {
        __m256i upper = (__m256i)square[row], lower = (__m256i)square[row + 4];
        square[row] = (Words)_mm256_permute2x128_si256(upper, lower, 0x20);
        square[row + 4] = (Words)_mm256_permute2x128_si256(upper, lower, 0x31);
    }
}

// Copies `lines` whose steps lie side by side into `strips` of `width` lines.
INLINE void copy_along(Factor factor, int64_t lines, int64_t steps, int width, Strip *strips) {
    ALIGNED int16_t integers[LANES][MOST_STEPS] = {0};
    for (int64_t first = 0; first < lines; first += width) {
        Strip *strip = strips + first / width;
        for (int line = 0; line < least(width, lines - first); line++)
            strip->units[line] = to_integers(factor.numbers + (first + line) * factor.line_gap, steps, integers[line]);
        for (int64_t step = 0; step < steps; step += 2 * LANES) {
            Words square[LANES];
            UNROLLED for (int line = 0; line < LANES; line++)
                memcpy(square + line, integers[line] + step, sizeof(Words));
            transpose(square);
            UNROLLED for (int pair = 0; pair < LANES; pair++) strip->pairs[step / 2 + pair] = square[pair];
        }
    }
}

// The same for at most BAND `lines` that lie side by side themselves.
INLINE void copy_across(Factor factor, int64_t lines, int64_t steps, int width, Strip *strips) {
    static const float zeros[BAND];
    ALIGNED float squares[BAND], scales[BAND + LANES] = {0};
    for (int line = 0; line < lines; line++) squares[line] = LEAST_SQUARES;
    for (int64_t step = 0; step < steps; step++) {
        const float *numbers = factor.numbers + step * factor.step_gap;
        for (int line = 0; line < lines; line += CACHE_LINE / sizeof(float))
            __builtin_prefetch(numbers + STEPS_AHEAD * factor.step_gap + line);
        for (int line = 0; line < lines; line++) squares[line] += numbers[line] * numbers[line];
    }
    for (int line = 0; line < lines; line++) {
        float unit = unit_of(squares[line]);
        strips[line / width].units[line % width] = unit;
        scales[line] = 1 / unit;
    }
    for (int64_t step = 0; step < steps; step += 2) {
        const float *even = factor.numbers + step * factor.step_gap;
        const float *odd = step + 1 < steps ? even + factor.step_gap : zeros;
        for (int line = 0; line < lines; line += width) {
            int count = least(LANES, lines - line);
            Floats scale = *(Floats *)(scales + line);
            strips[line / width].pairs[step / 2] =
                paired(to_floats(even + line, count) * scale, to_floats(odd + line, count) * scale);
        }
    }
}

// The part of `factor` that begins at a `line` and a `step`.
INLINE Factor part_from(Factor factor, int64_t line, int64_t step) {
    factor.numbers += line * factor.line_gap + step * factor.step_gap;
    return factor;
}

INLINE void copy(Factor factor, int64_t lines, int64_t steps, int width, Strip *strips) {
#pragma omp for schedule(dynamic) nowait
    for (int64_t first = 0; first < lines; first += BAND) {
        Factor band = part_from(factor, first, 0);
        if (factor.step_gap == 1) copy_along(band, least(BAND, lines - first), steps, width, strips + first / width);
        else copy_across(band, least(BAND, lines - first), steps, width, strips + first / width);
    }
}

// Of one `left` strip and VECTORS `right` ones. Apart from its caller, it has all the registers to itself.
static __attribute__((noinline)) void multiply_strips(const Strip *left, const Strip *right, int64_t pairs,
                                                      Floats (*out)[VECTORS]) {
    ALIGNED Integers sums[ROWS][VECTORS];
    IntegerTile tile = {
        .left = (const Word *)left->pairs, .left_row_gap = 1, .left_step_gap = LANES, .steps = pairs,
        .right = right->pairs, .right_step_gap = 1, .right_vector_gap = sizeof(Strip) / sizeof(Words),
    };
    multiply_integers(tile, ROWS, sums);
    UNROLLED for (int row = 0; row < ROWS; row++)
        UNROLLED for (int vector = 0; vector < VECTORS; vector++)
            out[row][vector] = in_units(sums[row][vector], left->units[row], right[vector].units);
}

// Writes a tile's `sums` to `out`, or `adds` them.
INLINE void store(const float (*sums)[COLUMNS], int rows, int columns, float *out, int64_t out_gap, int adds) {
    for (int row = 0; row < rows; row++)
#pragma omp simd
        for (int column = 0; column < columns; column++)
            out[row * out_gap + column] = sums[row][column] + (adds ? out[row * out_gap + column] : 0);
}

static void multiply_copies(const Scratch *scratch, int64_t rows, int64_t steps, int64_t columns, float *out,
                            int64_t out_gap, int adds) {
#pragma omp for collapse(2) schedule(guided)
    for (int64_t first = 0; first < columns; first += SHARE)
        for (int64_t row = 0; row < rows; row += ROWS)
            for (int64_t column = first; column < least(first + SHARE, columns); column += COLUMNS) {
                float *corner = out + row * out_gap + column;
                for (int below = 0; below < ROWS; below++) __builtin_prefetch(corner + below * out_gap, 1);
                ALIGNED Floats sums[ROWS][VECTORS];
                multiply_strips(scratch->left + row / ROWS, scratch->right + column / LANES, (steps + 1) / 2, sums);
                int height = least(ROWS, rows - row), width = least(COLUMNS, columns - column);
                if (width == COLUMNS) store((void *)sums, height, COLUMNS, corner, out_gap, adds);  // the quick case
                else store((void *)sums, height, width, corner, out_gap, adds);
            }
}

// out (rows, columns) = left (rows, steps) times right (steps, columns). Each factor comes with its strides.
void product(const float *left, int64_t row_gap, int64_t left_step_gap, const float *right, int64_t right_step_gap,
             int64_t column_gap, float *out, Scratch *scratch, int64_t rows, int64_t steps, int64_t columns,
             int64_t threads) {
    Factor all_rows = {left, row_gap, left_step_gap}, all_columns = {right, column_gap, right_step_gap};
#pragma omp parallel num_threads(threads)
    for (int64_t step = 0; step < steps; step += MOST_STEPS)
        for (int64_t row = 0; row < rows; row += MOST_LINES) {
            int64_t depth = least(MOST_STEPS, steps - step), height = least(MOST_LINES, rows - row);
            copy(part_from(all_rows, row, step), height, depth, ROWS, scratch->left);
            for (int64_t column = 0; column < columns; column += MOST_LINES) {
                int64_t width = least(MOST_LINES, columns - column);
                copy(part_from(all_columns, column, step), width, depth, LANES, scratch->right);
#pragma omp barrier
                multiply_copies(scratch, height, depth, width, out + row * columns + column, columns, step > 0);
            }
        }
}

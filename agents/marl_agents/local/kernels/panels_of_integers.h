// For `linear.h`: panels in 16-bit integers, which take half the time to read and to multiply.

#include "integers.h"

typedef int16_t Weight;
typedef struct {
    float units[TOKENS_AT_ONCE];
    int16_t integers[TOKENS_AT_ONCE * (WIDTH + INNER + HEADS * DEPTH)];  // enough for any layer
} InputSpace;
typedef const InputSpace *Inputs;

INLINE float to_weights(const float *numbers, int64_t count, Weight *weights) {
    return to_integers(numbers, count, weights);
}

// From `operands` (tokens, width). All threads must call it.
INLINE Inputs to_inputs(const Operand *operands, int64_t tokens, int64_t width, InputSpace *space) {
#pragma omp for
    for (int64_t token = 0; token < tokens; token++)
        space->units[token] = to_integers(operands + token * width, width, space->integers + token * width);
    return space;
}

// The next panel is fetched meanwhile. A tile's rows past the last token hold anything, and are not used.
static __attribute__((noinline)) void apply_panel(Inputs inputs, int64_t tokens, int64_t steps, const Word *panel,
                                                  Floats (*sums)[VECTORS]) {
    int64_t tiles = (tokens + ROWS - 1) / ROWS;
    const Floats *biases = (const Floats *)(panel + BIASES * PANEL), *units = (const Floats *)(panel + UNITS * PANEL);
    IntegerTile tile = {
        .left_row_gap = steps, .left_step_gap = 1, .steps = steps,
        .right = (const Words *)(panel + WEIGHTS * PANEL), .right_step_gap = VECTORS, .right_vector_gap = 1,
        .ahead = (const char *)(panel + (WEIGHTS + steps) * PANEL),
        .fetched = (PANEL * sizeof(Word) + tiles - 1) / tiles,
    };
    for (int64_t first = 0; first < tokens; first += ROWS, tile.ahead += steps * tile.fetched) {
        ALIGNED Integers whole[ROWS][VECTORS];
        tile.left = (const Word *)inputs->integers + first * steps;
        if (tokens - first <= 2) multiply_integers(tile, 2, whole);
        else if (tokens - first <= 4) multiply_integers(tile, 4, whole);
        else multiply_integers(tile, ROWS, whole);
        for (int64_t token = first; token < least(first + ROWS, tokens); token++)
            for (int vector = 0; vector < VECTORS; vector++)
                sums[token][vector] =
                    biases[vector] + in_units(whole[token - first][vector], inputs->units[token], units[vector]);
    }
}

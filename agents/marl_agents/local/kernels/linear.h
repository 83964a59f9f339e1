// Linear layers. With few tokens their time goes in reading the weights, so those are laid out in the order of reading.
//
// A panel serves PANEL outputs: a row of their biases, a row of their units, and then a row of their weights for each
// word of the input. The units are 1, unless the weights are integers.

enum { PANEL = VECTORS * LANES, TOKENS_AT_ONCE = 24 * ROWS };
enum { BIASES, UNITS, WEIGHTS };  // the rows of a panel

#if INTEGERS
#include "panels_of_integers.h"
#else
#include "panels_of_operands.h"
#endif

int64_t panel_size(void) { return PANEL; }

// `rows` has the address of each output's weights, for whole panels. Each input's weights are multiplied by its gain.
void pack(const float *const *rows, const float *biases, const float *gains, Word *panels, int64_t outputs,
          int64_t width, int64_t threads) {
    int64_t steps = width * sizeof(Weight) / sizeof(Word);
#pragma omp parallel for num_threads(threads)
    for (int64_t first = 0; first < outputs; first += LANES) {
        Weight rounded[LANES][width];
        float gained[width], units[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            for (int64_t input = 0; input < width; input++) gained[input] = rows[first + lane][input] * gains[input];
            units[lane] = to_weights(gained, width, rounded[lane]);
        }
        Word *columns = panels + first / PANEL * (WEIGHTS + steps) * PANEL + first % PANEL;
        memcpy(columns + BIASES * PANEL, biases + first, sizeof units);
        memcpy(columns + UNITS * PANEL, units, sizeof units);
        for (int64_t step = 0; step < steps; step++)
            for (int lane = 0; lane < LANES; lane++)
                columns[(WEIGHTS + step) * PANEL + lane] = ((Word *)rounded[lane])[step];
    }
}

// SiLU(gates) * ups, with no exponential that could overflow.
INLINE Floats gated(Floats gates, Floats ups) {
    Floats small = exponential(-larger(gates, -gates));
    return gates * ups * choose((Words)(gates < 0), small, (Floats){0} + 1) / (1 + small);
}

// What becomes of the outputs. To be GATED, a panel's first half are the gates of its second, and `out` takes operands.
typedef enum { WRITTEN, ADDED, GATED } Fate;

// From `operands` (tokens, width) to `out` (tokens, outputs), for at most TOKENS_AT_ONCE. All threads must call it.
INLINE void project(const Operand *operands, int64_t tokens, int64_t width, const Word *panels, Fate fate, void *out,
                    int64_t outputs, InputSpace *space) {
    int64_t steps = width * sizeof(Weight) / sizeof(Word), served = fate == GATED ? PANEL / 2 : PANEL;
    Inputs inputs = to_inputs(operands, tokens, width, space);
#pragma omp for schedule(guided)
    for (int64_t first = 0; first < outputs; first += served) {
        ALIGNED Floats sums[TOKENS_AT_ONCE][VECTORS];
        apply_panel(inputs, tokens, steps, panels + first / served * (WEIGHTS + steps) * PANEL, sums);
        for (int64_t token = 0; token < tokens; token++) {
            for (int vector = 0; fate == GATED && vector < VECTORS / 2; vector++)
                sums[token][vector] = gated(sums[token][vector], sums[token][vector + VECTORS / 2]);
            const float *numbers = (const float *)sums[token];
            for (int64_t at = 0; at < least(served, outputs - first); at++) {
                int64_t place = token * outputs + first + at;
                if (fate == WRITTEN) ((float *)out)[place] = numbers[at];
                if (fate == ADDED) ((float *)out)[place] += numbers[at];
                if (fate == GATED) ((Operand *)out)[place] = to_operand(numbers[at]);
            }
        }
    }
}

// Linear layers. With few tokens their time goes in reading the weights, so those are laid out in the order of reading.
//
// A panel serves PANEL outputs: a row of their biases, then a row of their weights for each word of the input.

enum { PANEL = VECTORS * LANES, TOKENS_AT_ONCE = 24 * ROWS, STEPS_AT_ONCE = 96 };

int64_t panel_size(void) { return PANEL; }

// `rows` has the address of each output's weights, for whole panels. Each input's weights are multiplied by its gain.
void pack(const float *const *rows, const float *biases, const float *gains, Word *panels, int64_t outputs,
          int64_t width, int64_t threads) {
    int64_t steps = width / PER_WORD;
#pragma omp parallel for num_threads(threads)
    for (int64_t first = 0; first < outputs; first += LANES) {
        Operand rounded[LANES][width];
        for (int lane = 0; lane < LANES; lane++)
            for (int64_t input = 0; input < width; input++)
                rounded[lane][input] = to_operand(rows[first + lane][input] * gains[input]);
        Word *columns = panels + first / PANEL * (1 + steps) * PANEL + first % PANEL;
        memcpy(columns, biases + first, LANES * sizeof(float));
        for (int64_t step = 0; step < steps; step++)
            for (int lane = 0; lane < LANES; lane++)
                columns[(1 + step) * PANEL + lane] = ((Word *)rounded[lane])[step];
    }
}

// A piece of the panel at a time, which stays in the nearest cache for all the tokens while the next is fetched.
static void apply_panel(const Word *inputs, int64_t tokens, int64_t steps, const Word *panel, Floats (*sums)[VECTORS]) {
    int64_t tiles = (tokens + ROWS - 1) / ROWS;
    for (int64_t token = 0; token < tokens; token++) memcpy(sums[token], panel, sizeof sums[token]);
    for (int64_t step = 0; step < steps; step += STEPS_AT_ONCE) {
        const Word *piece = panel + (1 + step) * PANEL;
        Product product = {
            .left = inputs + step, .left_row_gap = steps, .left_step_gap = 1, .right = piece, .right_step_gap = PANEL,
            .out = (float *)sums, .out_row_gap = PANEL, .steps = least(STEPS_AT_ONCE, steps - step), .adds = 1,
            .ahead = (const char *)(piece + STEPS_AT_ONCE * PANEL),
            .fetched = (PANEL * sizeof(Word) + tiles - 1) / tiles,
        };
        multiply(product, tokens, VECTORS);
    }
}

// SiLU(gates) * ups, with no exponential that could overflow.
INLINE Floats gated(Floats gates, Floats ups) {
    Floats small = exponential(-larger(gates, -gates));
    return gates * ups * choose((Words)(gates < 0), small, (Floats){0} + 1) / (1 + small);
}

// What becomes of the outputs. To be GATED, a panel's first half are the gates of its second, and `out` takes operands.
typedef enum { WRITTEN, ADDED, GATED } Fate;

// From `inputs` (tokens, width) to `out` (tokens, outputs), for at most TOKENS_AT_ONCE. All threads must call it.
INLINE void project(const Operand *inputs, int64_t tokens, int64_t width, const Word *panels, Fate fate, void *out,
                    int64_t outputs) {
    int64_t steps = width / PER_WORD, served = fate == GATED ? PANEL / 2 : PANEL;
#pragma omp for schedule(guided)
    for (int64_t first = 0; first < outputs; first += served) {
        ALIGNED Floats sums[TOKENS_AT_ONCE][VECTORS];
        apply_panel((const Word *)inputs, tokens, steps, panels + first / served * (1 + steps) * PANEL, sums);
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

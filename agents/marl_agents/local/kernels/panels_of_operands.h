// For `linear.h`: panels in the precision of the inputs.

enum { STEPS_AT_ONCE = 96 };

typedef Operand Weight;
typedef const Word *Inputs;
typedef char InputSpace;  // none is needed

// Writes `count` `numbers` as `weights`, and returns their unit.
INLINE float to_weights(const float *numbers, int64_t count, Weight *weights) {
    for (int64_t at = 0; at < count; at++) weights[at] = to_operand(numbers[at]);
    return 1;
}

INLINE Inputs to_inputs(const Operand *operands, int64_t tokens, int64_t width, InputSpace *space) {
    return (Inputs)operands;
}

// A piece of the panel at a time, which stays in the nearest cache for all the tokens while the next is fetched.
static void apply_panel(Inputs inputs, int64_t tokens, int64_t steps, const Word *panel, Floats (*sums)[VECTORS]) {
    int64_t tiles = (tokens + ROWS - 1) / ROWS;
    for (int64_t token = 0; token < tokens; token++) memcpy(sums[token], panel, sizeof sums[token]);
    for (int64_t step = 0; step < steps; step += STEPS_AT_ONCE) {
        const Word *piece = panel + (WEIGHTS + step) * PANEL;
        Product product = {
            .left = inputs + step, .left_row_gap = steps, .left_step_gap = 1, .right = piece, .right_step_gap = PANEL,
            .out = (float *)sums, .out_row_gap = PANEL, .steps = least(STEPS_AT_ONCE, steps - step), .adds = 1,
            .ahead = (const char *)(piece + STEPS_AT_ONCE * PANEL),
            .fetched = (PANEL * sizeof(Word) + tiles - 1) / tiles,
        };
        multiply(product, tokens, VECTORS);
    }
}

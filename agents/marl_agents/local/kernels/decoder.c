// The decoder of `layers.py`, with no gradient. A layer is `begin_layer`, `attend` and `end_layer`.
//
// The build defines BFLOAT16, INTEGERS and the model's shape: WIDTH, INNER (the MLP's width), HEADS, KEY_HEADS, DEPTH
// (a head's size) and EPSILON (the norms'). Hidden states are in float32. A norm's gains are packed into the weights
// after it.

#include "vectors.h"
#include "tiles.h"
#include "linear.h"
#include "attention.h"

enum { ALL_HEADS = HEADS + 2 * KEY_HEADS };  // of the queries, then of the keys, then of the values

typedef struct {
    Operand normalised[TOKENS_AT_ONCE][WIDTH], inner[TOKENS_AT_ONCE][INNER];
    float heads[TOKENS_AT_ONCE][ALL_HEADS][DEPTH];
    InputSpace inputs;
} Scratch;

int64_t scratch_bytes(void) { return sizeof(Scratch); }

INLINE float inverse_rms(const float *numbers, int count) {
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int at = 0; at < count; at++) squares += numbers[at] * numbers[at];
    return 1 / sqrtf(squares / count + (float)EPSILON);
}

static void normalise(const float (*hidden)[WIDTH], int64_t tokens, Scratch *scratch) {
#pragma omp for
    for (int64_t token = 0; token < tokens; token++) {
        float scale = inverse_rms(hidden[token], WIDTH);
        for (int at = 0; at < WIDTH; at++) scratch->normalised[token][at] = to_operand(hidden[token][at] * scale);
    }
}

// Rotary position embedding, after Qwen3's norm if there are `gains`.
static void rotate(float *head, const float *gains, const float *cos, const float *sin, float scale, Operand *out) {
    if (gains) {
        scale *= inverse_rms(head, DEPTH);
        for (int at = 0; at < DEPTH; at++) head[at] *= gains[at];
    }
    for (int low = 0, high = DEPTH / 2; high < DEPTH; low++, high++) {
        out[low] = to_operand(scale * (head[low] * cos[low] - head[high] * sin[low]));
        out[high] = to_operand(scale * (head[high] * cos[high] + head[low] * sin[high]));
    }
}

// Writes the tokens' `queries`, times `scale`, and their keys and values at their `nodes` in the cache.
void begin_layer(const float (*hidden)[WIDTH], const Word *weights, const float *query_gains, const float *key_gains,
                 const float (*cos)[DEPTH], const float (*sin)[DEPTH], const int64_t *nodes,
                 Operand (*queries)[HEADS][DEPTH], Operand (*keys)[KEY_HEADS][DEPTH],
                 Operand (*values)[KEY_HEADS][DEPTH], Scratch *scratch, double scale, int64_t tokens, int64_t threads) {
#pragma omp parallel num_threads(threads)
    for (int64_t first = 0; first < tokens; first += TOKENS_AT_ONCE) {
        int64_t count = least(TOKENS_AT_ONCE, tokens - first);
        normalise(hidden + first, count, scratch);
        project(scratch->normalised[0], count, WIDTH, weights, WRITTEN, scratch->heads, ALL_HEADS * DEPTH,
                &scratch->inputs);
#pragma omp for  // by head, since two tokens may have one node
        for (int number = 0; number < ALL_HEADS; number++)
            for (int64_t token = first; token < first + count; token++) {
                float *head = scratch->heads[token - first][number];
                if (number < HEADS)
                    rotate(head, query_gains, cos[token], sin[token], scale, queries[token][number]);
                else if (number < HEADS + KEY_HEADS)
                    rotate(head, key_gains, cos[token], sin[token], 1, keys[nodes[token]][number - HEADS]);
                else
                    for (int at = 0; at < DEPTH; at++)
                        values[nodes[token]][number - HEADS - KEY_HEADS][at] = to_operand(head[at]);
            }
    }
}

// Adds to `hidden` what attention found, and then the MLP's output.
void end_layer(float (*hidden)[WIDTH], const Operand (*attended)[HEADS * DEPTH], const Word *mixing,
               const Word *gate_and_up, const Word *down, Scratch *scratch, int64_t tokens, int64_t threads) {
#pragma omp parallel num_threads(threads)
    for (int64_t first = 0; first < tokens; first += TOKENS_AT_ONCE) {
        int64_t count = least(TOKENS_AT_ONCE, tokens - first);
        project(attended[first], count, HEADS * DEPTH, mixing, ADDED, hidden + first, WIDTH, &scratch->inputs);
        normalise(hidden + first, count, scratch);
        project(scratch->normalised[0], count, WIDTH, gate_and_up, GATED, scratch->inner, INNER, &scratch->inputs);
        project(scratch->inner[0], count, INNER, down, ADDED, hidden + first, WIDTH, &scratch->inputs);
    }
}

void write_logits(const float (*hidden)[WIDTH], const Word *weights, float *logits, Scratch *scratch,
                  int64_t vocabulary, int64_t tokens, int64_t threads) {
#pragma omp parallel num_threads(threads)
    for (int64_t first = 0; first < tokens; first += TOKENS_AT_ONCE) {
        int64_t count = least(TOKENS_AT_ONCE, tokens - first);
        normalise(hidden + first, count, scratch);
        project(scratch->normalised[0], count, WIDTH, weights, WRITTEN, logits + first * vocabulary, vocabulary,
                &scratch->inputs);
    }
}

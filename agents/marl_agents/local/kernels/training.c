// Attention over a prefix tree with its gradient, in float32. The build defines HEADS, KEY_HEADS and DEPTH.
//
// `attend` keeps only each query's `log_totals`. From them the gradient computes the weights again, a stretch of keys
// at a time, so no matrix of scores is ever whole (Dao and others, 2022).

#include "vectors.h"
#include "tiles.h"
#include "attention.h"

typedef float Head[DEPTH];
typedef float PaddedHead[PADDED_DEPTH];

// A head's numbers for each of a block's queries, laid out for both kinds of product.
typedef struct {
    ALIGNED float columns[DEPTH][QUERIES];
    ALIGNED PaddedHead rows[QUERIES];
} Factor;

typedef struct {
    Factor queries, by_output;  // `by_x` is the gradient of the loss by x
    ALIGNED PaddedHead by_query[QUERIES];
    Floats log_totals[QUERIES / LANES];
    Floats mean_by_weight[QUERIES / LANES];  // under the weights themselves
    int count, vectors;
} BlockGradient;

typedef Floats Scores[QUERIES / LANES];  // one key's, for each query

// Copies the `listed` nodes' heads out of all `heads`.
static void gather(PaddedHead *gathered, const float *heads, const Key *listed, int count) {
    for (int key = 0; key < count; key++)
        UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
            ((Floats *)gathered[key])[vector] = part_of(heads + listed[key].node * NODE_GAP, vector);
}

// The dot product of each of `count` `heads` with each query's row of `factor`.
static void compare(const BlockGradient *block, const PaddedHead *heads, const Factor *factor, Scores *out, int count) {
    Product product = {
        .left = (const Word *)heads, .left_row_gap = PADDED_DEPTH, .left_step_gap = 1,
        .right = (const Word *)factor->columns, .right_step_gap = QUERIES,
        .out = (float *)out, .out_row_gap = QUERIES, .steps = DEPTH,
    };
    multiply(product, count, block->vectors);
}

// Adds to each `listed` node's head in `totals` the rows of `factor`, mixed in that key's `shares`.
static void scatter(const BlockGradient *block, const Scores *shares, const Factor *factor, float *totals,
                    const Key *listed, int count) {
    ALIGNED PaddedHead mixed[KEYS];
    Product product = {
        .left = (const Word *)shares, .left_row_gap = QUERIES, .left_step_gap = 1,
        .right = (const Word *)factor->rows, .right_step_gap = PADDED_DEPTH,
        .out = mixed[0], .out_row_gap = PADDED_DEPTH, .steps = block->count,
    };
    multiply(product, count, DEPTH_VECTORS);
    for (int key = 0; key < count; key++)
        for (int entry = 0; entry < DEPTH; entry++) totals[listed[key].node * NODE_GAP + entry] += mixed[key][entry];
}

// Takes in at most KEYS keys.
static void back_through_stretch(BlockGradient *block, const Key *listed, int count, const float *keys,
                                 const float *values, float *by_key, float *by_value) {
    ALIGNED PaddedHead gathered[KEYS];
    ALIGNED Scores weights[KEYS], by_score[KEYS];
    gather(gathered, values, listed, count);
    compare(block, gathered, &block->by_output, by_score, count);  // so far, the gradient by the weights
    gather(gathered, keys, listed, count);
    compare(block, gathered, &block->queries, weights, count);  // so far, the scores
    for (int key = 0; key < count; key++)
        for (int vector = 0; vector < block->vectors; vector++) {
            Floats scores = masked(weights[key][vector], listed[key].seers, vector);
            weights[key][vector] = exponential(scores - block->log_totals[vector]);
            by_score[key][vector] = weights[key][vector] * (by_score[key][vector] - block->mean_by_weight[vector]);
        }
    Product product = {
        .left = (const Word *)by_score, .left_row_gap = 1, .left_step_gap = QUERIES,
        .right = (const Word *)gathered, .right_step_gap = PADDED_DEPTH,
        .out = block->by_query[0], .out_row_gap = PADDED_DEPTH, .steps = count, .adds = 1,
    };
    multiply(product, block->count, DEPTH_VECTORS);
    scatter(block, by_score, &block->queries, by_key, listed, count);
    scatter(block, weights, &block->by_output, by_value, listed, count);
}

static void add_query(BlockGradient *block, const Head query, const Head output, const Head by_output,
                      float log_total) {
    int place = block->count++;
    float mean = 0;
#pragma omp simd reduction(+ : mean)
    for (int entry = 0; entry < DEPTH; entry++) mean += output[entry] * by_output[entry];
    for (int entry = 0; entry < DEPTH; entry++) {
        block->queries.columns[entry][place] = block->queries.rows[place][entry] = query[entry];
        block->by_output.columns[entry][place] = block->by_output.rows[place][entry] = by_output[entry];
    }
    block->log_totals[place / LANES][place % LANES] = log_total;
    block->mean_by_weight[place / LANES][place % LANES] = mean;
    block->vectors = place / LANES + 1;
}

// Many blocks add to one key's gradient. So they are dealt into `shares`, each with its own zeroed `by_key` and
// `by_value` of (nodes, KEY_HEADS, DEPTH), which the caller then sums.
void attend_backward(const Head (*queries)[KEY_HEADS][GROUPS], const float *keys, const float *values,
                     const Head (*output)[KEY_HEADS][GROUPS], const float (*log_totals)[KEY_HEADS][GROUPS],
                     const Head (*by_output)[KEY_HEADS][GROUPS], Head (*by_query)[KEY_HEADS][GROUPS], float *by_key,
                     float *by_value, const int64_t *firsts, const Key *listed, const int64_t *ends, int64_t blocks,
                     int64_t nodes, int64_t shares, int64_t threads) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (int64_t share = 0; share < shares; share++)
        for (int head = 0; head < KEY_HEADS; head++)
            for (int64_t number = share; number < blocks; number += shares) {
                BlockGradient block = {0};
                for (int64_t token = firsts[number]; token < firsts[number + 1]; token++)
                    for (int group = 0; group < GROUPS; group++)
                        add_query(&block, queries[token][head][group], output[token][head][group],
                                  by_output[token][head][group], log_totals[token][head][group]);
                int64_t own = share * nodes * NODE_GAP + head * DEPTH;
                for (int64_t first = number ? ends[number - 1] : 0; first < ends[number]; first += KEYS)
                    back_through_stretch(&block, listed + first, least(KEYS, ends[number] - first), keys + head * DEPTH,
                                         values + head * DEPTH, by_key + own, by_value + own);
                for (int query = 0; query < block.count; query++)
                    memcpy(by_query[firsts[number] + query / GROUPS][head][query % GROUPS], block.by_query[query],
                           sizeof(Head));
            }
}

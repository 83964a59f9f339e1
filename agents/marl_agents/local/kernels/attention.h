// Attention over a prefix tree, read straight from the cache.
//
// Neighbouring tokens form a block, whose queries lie side by side in the lanes of a few vectors. The block's keys come
// a stretch at a time, and the softmax is kept up to date as they do (Milakov and Gimelshein, 2018). Where few of
// the queries see a stretch, as with an episode's own past, each takes it alone.

enum { QUERIES = 64, KEYS = 16 * ROWS, KEYS_AHEAD = 24, GROUPS = HEADS / KEY_HEADS, NODE_GAP = KEY_HEADS * DEPTH };
enum { STEPS = DEPTH / PER_WORD, DEPTH_VECTORS = (DEPTH + LANES - 1) / LANES, PADDED_DEPTH = DEPTH_VECTORS * LANES };
enum { HEADS_AT_ONCE = 4, NODES_AHEAD = 6 };  // where queries take keys alone
enum { FEW_SEERS = 2 };  // up to so many queries take a key alone in the time that a vector of them takes it together

typedef struct {
    int64_t node;
    uint64_t seers;  // a bit for each of the block's queries that may see it
} Key;

// Fills in the `keys` and `ends` of `keys.py`. A token's path is the row `runs[token]` of `paths`.
// `seers` has a word for each node, and `seen` a bit. Both are zero, before and after.
void list_keys(const int64_t *paths, const int64_t *runs, const int64_t *positions, const int64_t *firsts,
               uint64_t *seers, uint64_t *seen, Key *keys, int64_t *ends, int64_t blocks, int64_t longest,
               int64_t nodes) {
    int64_t count = 0;
    for (int64_t block = 0; block < blocks; block++) {
        for (int64_t token = firsts[block]; token < firsts[block + 1]; token++) {
            uint64_t own = UINT64_MAX >> (QUERIES - GROUPS) << (token - firsts[block]) * GROUPS;
            for (int64_t depth = 0; depth <= positions[token]; depth++) {
                int64_t node = paths[runs[token] * longest + depth];
                if (!seers[node]) seen[node / 64] |= 1ull << node % 64;
                seers[node] |= own;
            }
        }
        for (int64_t first = 0; first < nodes; first += 64)
            for (uint64_t *bits = seen + first / 64; *bits; *bits &= *bits - 1) {
                int64_t node = first + __builtin_ctzll(*bits);
                keys[count++] = (Key){node, seers[node]};
                seers[node] = 0;
            }
        ends[block] = count;
    }
}

// A block's attention with one key head, as far as it has come.
typedef struct {
    ALIGNED Word queries[STEPS][QUERIES];
    ALIGNED float sums[QUERIES][PADDED_DEPTH];  // of the weighted values
    Floats peaks[QUERIES / LANES];              // the highest score
    Floats totals[QUERIES / LANES];             // the sum of the weights
    const Operand *heads[QUERIES];              // the queries as they were given
    int count, vectors;
} Block;

// Some of its keys. Where they do not fill the last word, a key that nobody sees does.
typedef struct {
    ALIGNED Floats scores[KEYS][QUERIES / LANES];
    ALIGNED Words weights[KEYS / PER_WORD][QUERIES / LANES];
    ALIGNED Words values[KEYS / PER_WORD][DEPTH_VECTORS];
    uint64_t seers[KEYS];
    int count;
} Stretch;

INLINE Floats part_of(const Operand *head, int vector) {
    return to_floats(head + vector * LANES, least(LANES, DEPTH - vector * LANES));
}

INLINE void fetch(const Operand *key, const Operand *value, int heads) {
    for (int entry = 0; entry < heads * DEPTH; entry += CACHE_LINE / sizeof(Operand)) {
        __builtin_prefetch(key + entry);
        __builtin_prefetch(value + entry);
    }
}

// Makes a stretch of the first of the `left` keys that are `listed`: their scores, their seers and their values.
static void score(const Block *block, Stretch *stretch, const Key *listed, int64_t left, const Operand *keys,
                  const Operand *values) {
    stretch->count = least(KEYS, (left + PER_WORD - 1) / PER_WORD * PER_WORD);
    for (int first = 0; first < stretch->count; first += ROWS) {
        ALIGNED Word gathered[ROWS][STEPS];
        Floats numbers[DEPTH_VECTORS][ROWS];
        UNROLLED for (int row = 0; row < ROWS; row++) {
            int key = first + row;
            int64_t at = listed[least(key, left - 1)].node * NODE_GAP;
            int64_t later = listed[least(key + KEYS_AHEAD, left - 1)].node * NODE_GAP;
            fetch(keys + later, values + later, 1);
            stretch->seers[key] = key < left ? listed[key].seers : 0;
            memcpy(gathered[row], keys + at, sizeof gathered[row]);
            UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
                numbers[vector][row] = part_of(values + at, vector);
        }
        UNROLLED for (int row = 0; row < ROWS; row += PER_WORD)
            UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
                stretch->values[(first + row) / PER_WORD][vector] = to_words(numbers[vector] + row);
        Product scoring = {
            .left = gathered[0], .left_row_gap = STEPS, .left_step_gap = 1,
            .right = block->queries[0], .right_step_gap = QUERIES,
            .out = (float *)stretch->scores[first], .out_row_gap = QUERIES, .steps = STEPS,
        };
        multiply(scoring, ROWS, block->vectors);
    }
}

// A key's `scores` for one vector of queries, with minus infinity for those that are not among its `seers`.
INLINE Floats masked(Floats scores, uint64_t seers, int vector) {
    Words lane_bits;
    for (int lane = 0; lane < LANES; lane++) lane_bits[lane] = 1 << lane;
    Words unseen = (Words)(((uint32_t)(seers >> vector * LANES) & lane_bits) == 0);
    return choose(unseen, (Floats){0} - INFINITY, scores);
}

// Turns the scores of one vector of queries into weights. What was summed under a lower peak shrinks to match.
static void weigh(Block *block, Stretch *stretch, int vector) {
    Floats peak = block->peaks[vector], total = {0};
    for (int key = 0; key < stretch->count; key++) {
        stretch->scores[key][vector] = masked(stretch->scores[key][vector], stretch->seers[key], vector);
        peak = larger(peak, stretch->scores[key][vector]);
    }
    for (int first = 0; first < stretch->count; first += PER_WORD) {
        Floats weights[PER_WORD];
        for (int key = 0; key < PER_WORD; key++) {
            weights[key] = exponential(stretch->scores[first + key][vector] - peak);
            total += weights[key];
        }
        stretch->weights[first / PER_WORD][vector] = to_words(weights);
    }
    Floats shrink = exponential(block->peaks[vector] - peak);
    block->peaks[vector] = peak;
    block->totals[vector] = block->totals[vector] * shrink + total;
    for (int lane = 0; lane < least(LANES, block->count - vector * LANES); lane++)
        for (int entry = 0; entry < PADDED_DEPTH; entry++) block->sums[vector * LANES + lane][entry] *= shrink[lane];
}

// A `query`'s `score`, less its peak. If this is a new peak, what was summed under the old one shrinks to match.
INLINE float below_peak(Block *block, int query, float score) {
    float peak = block->peaks[query / LANES][query % LANES];
    if (score <= peak) return score - peak;
    float shrink = expf(peak - score);
    block->peaks[query / LANES][query % LANES] = score;
    block->totals[query / LANES][query % LANES] *= shrink;
    for (int entry = 0; entry < PADDED_DEPTH; entry++) block->sums[query][entry] *= shrink;
    return 0;
}

// One `query` of the `blocks` of some neighbouring `heads` takes in one node.
INLINE void attend_to_node(Block *blocks, int heads, int query, const Operand *key, const Operand *value) {
    Floats scores = {0};  // a lane for each head
    UNROLLED for (int head = 0; head < least(heads, HEADS_AT_ONCE); head++) {
        Floats products = {0};
        UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
            products += part_of(blocks[head].heads[query], vector) * part_of(key + head * DEPTH, vector);
        scores[head] = below_peak(blocks + head, query, sum_of_lanes(products));
    }
    Floats weights = exponential(scores);
    UNROLLED for (int head = 0; head < least(heads, HEADS_AT_ONCE); head++) {
        blocks[head].totals[query / LANES][query % LANES] += weights[head];
        UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
            ((Floats *)blocks[head].sums[query])[vector] += weights[head] * part_of(value + head * DEPTH, vector);
    }
}

// Each query takes in those that it sees of a stretch of the `left` keys that are `listed`. The time goes in reading
// memory, so that is read once, in its own order.
static void attend_alone(Block *blocks, int heads, const Key *listed, int64_t left, const Operand *keys,
                         const Operand *values) {
    for (int key = 0; key < least(KEYS, left); key++) {
        int64_t at = listed[key].node * NODE_GAP, later = listed[least(key + NODES_AHEAD, left - 1)].node * NODE_GAP;
        fetch(keys + later, values + later, heads);
        for (uint64_t seers = listed[key].seers; seers; seers &= seers - 1)
            attend_to_node(blocks, heads, __builtin_ctzll(seers), keys + at, values + at);
    }
}

// All the queries of a `block` take in a stretch of the `left` keys that are `listed`.
static void attend_together(Block *block, const Key *listed, int64_t left, const Operand *keys, const Operand *values) {
    Stretch stretch;
    score(block, &stretch, listed, left, keys, values);
    for (int vector = 0; vector < block->vectors; vector++) weigh(block, &stretch, vector);
    Product summing = {
        .left = (Word *)stretch.weights, .left_row_gap = 1, .left_step_gap = QUERIES,
        .right = (Word *)stretch.values, .right_step_gap = PADDED_DEPTH,
        .out = block->sums[0], .out_row_gap = PADDED_DEPTH, .steps = stretch.count / PER_WORD, .adds = 1,
    };
    multiply(summing, block->count, DEPTH_VECTORS);
}

// The `blocks` of some neighbouring `heads` take in all `count` keys that are `listed`.
static void attend_blocks(Block *blocks, int heads, const Key *listed, int64_t count, const Operand *keys,
                          const Operand *values) {
    for (int64_t first = 0; first < count; first += KEYS) {
        int64_t left = count - first, length = least(KEYS, left), pairs = 0;
        for (int64_t key = first; key < first + length; key++) pairs += __builtin_popcountll(listed[key].seers);
        if (pairs <= FEW_SEERS * blocks->vectors * length) {
            attend_alone(blocks, heads, listed + first, left, keys, values);
            continue;
        }
        for (int head = 0; head < heads; head++)
            attend_together(blocks + head, listed + first, left, keys + head * DEPTH, values + head * DEPTH);
    }
}

typedef Operand Token[KEY_HEADS][GROUPS][DEPTH];  // its queries, or their outputs

static void begin_block(Block *block, const Token *queries, int tokens, int head) {
    *block = (Block){.count = tokens * GROUPS, .vectors = (tokens * GROUPS + LANES - 1) / LANES};
    for (int vector = 0; vector < block->vectors; vector++) block->peaks[vector] = (Floats){0} - 1e30f;
    for (int query = 0; query < block->count; query++) {
        block->heads[query] = queries[query / GROUPS][head][query % GROUPS];
        const Word *words = (const Word *)block->heads[query];
        for (int step = 0; step < STEPS; step++) block->queries[step][query] = words[step];
    }
}

static void end_block(const Block *block, Token *out, float (*log_totals)[KEY_HEADS][GROUPS], int head) {
    for (int query = 0; query < block->count; query++) {
        Operand *own = out[query / GROUPS][head][query % GROUPS];
        float total = block->totals[query / LANES][query % LANES], scale = 1 / total;
        for (int entry = 0; entry < DEPTH; entry++) own[entry] = to_operand(block->sums[query][entry] * scale);
        if (log_totals)
            log_totals[query / GROUPS][head][query % GROUPS] = block->peaks[query / LANES][query % LANES] + logf(total);
    }
}

// `keys` and `values` are (nodes, KEY_HEADS, DEPTH). `log_totals`, if given, gets the logarithm of each softmax's sum.
// The four arguments after it are a `KeyLists`.
void attend(const Token *queries, const Operand *keys, const Operand *values, Token *out,
            float (*log_totals)[KEY_HEADS][GROUPS], const int64_t *firsts, const Key *listed, const int64_t *ends,
            int64_t blocks, int64_t threads) {
    int at_once = least(HEADS_AT_ONCE, (blocks * KEY_HEADS + threads - 1) / threads);  // so that every thread has work
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (int64_t number = 0; number < blocks; number++)
        for (int first_head = 0; first_head < KEY_HEADS; first_head += at_once) {
            int64_t token = firsts[number], start = number ? ends[number - 1] : 0, at = first_head * DEPTH;
            int heads = least(at_once, KEY_HEADS - first_head);
            Block by_head[heads];
            for (int head = 0; head < heads; head++)
                begin_block(by_head + head, queries + token, firsts[number + 1] - token, first_head + head);
            attend_blocks(by_head, heads, listed + start, ends[number] - start, keys + at, values + at);
            for (int head = 0; head < heads; head++)
                end_block(by_head + head, out + token, log_totals ? log_totals + token : NULL, first_head + head);
        }
}

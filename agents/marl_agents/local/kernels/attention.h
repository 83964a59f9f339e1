// Attention over a prefix tree, read straight from the cache.
//
// Neighbouring tokens form a block, whose queries lie side by side in the lanes of a few vectors. The block's keys come
// a stretch at a time, and the softmax is kept up to date as they do (Milakov and Gimelshein, 2018). Where few of
// the queries see a stretch, as with an episode's own past, each takes it alone.

enum { QUERIES = 64, KEYS = 16 * ROWS, KEYS_AHEAD = 24, GROUPS = HEADS / KEY_HEADS, NODE_GAP = KEY_HEADS * DEPTH };
enum { STEPS = DEPTH / PER_WORD, DEPTH_VECTORS = (DEPTH + LANES - 1) / LANES, PADDED_DEPTH = DEPTH_VECTORS * LANES };
enum { FEW_SEERS = 3 };  // up to so many queries take a key alone in the time that a vector of them takes it together

typedef struct {
    int64_t node;
    uint64_t seers;  // a bit for each of the block's queries that may see it
} Key;

// Fills in the `keys` and `ends` of `keys.py`. A token's path is the row `runs[token]` of `paths`.
// `seers` is zero for every node, before and after.
void list_keys(const int64_t *paths, const int64_t *runs, const int64_t *positions, const int64_t *firsts,
               uint64_t *seers, Key *keys, int64_t *ends, int64_t blocks, int64_t longest) {
    int64_t count = 0;
    for (int64_t block = 0; block < blocks; block++) {
        int64_t start = count;
        for (int64_t token = firsts[block]; token < firsts[block + 1]; token++) {
            uint64_t own = UINT64_MAX >> (QUERIES - GROUPS) << (token - firsts[block]) * GROUPS;
            for (int64_t depth = 0; depth <= positions[token]; depth++) {
                int64_t node = paths[runs[token] * longest + depth];
                if (!seers[node]) keys[count++].node = node;
                seers[node] |= own;
            }
        }
        for (int64_t key = start; key < count; key++) {
            keys[key].seers = seers[keys[key].node];
            seers[keys[key].node] = 0;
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

INLINE void fetch(const Operand *key, const Operand *value) {
    for (int entry = 0; entry < DEPTH; entry += CACHE_LINE / sizeof(Operand)) {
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
            fetch(keys + later, values + later);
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

// One `query` takes in those that it sees of the `count` keys that are `listed`. There are at most KEYS.
static void attend_alone(Block *block, int query, const Key *listed, int count, const Operand *keys,
                         const Operand *values) {
    int64_t places[KEYS];
    int seen = 0;
    for (int key = 0; key < count; key++) {
        places[seen] = listed[key].node * NODE_GAP;
        seen += listed[key].seers >> query & 1;
    }
    Floats asked[DEPTH_VECTORS], sums[DEPTH_VECTORS], total = {0};
    UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
        asked[vector] = part_of(block->heads[query], vector);
    float weights[KEYS + LANES], old_peak = block->peaks[query / LANES][query % LANES], peak = old_peak;
    for (int key = 0; key < seen; key++) {
        fetch(keys + places[least(key + KEYS_AHEAD, seen - 1)], values + places[key]);
        Floats products = {0};
        UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
            products += asked[vector] * part_of(keys + places[key], vector);
        weights[key] = sum_of_lanes(products);  // so far, the score
        peak = weights[key] > peak ? weights[key] : peak;
    }
    *(Floats *)(weights + seen) = (Floats){0} - INFINITY;
    for (int key = 0; key < seen; key += LANES) {
        Floats *some = (Floats *)(weights + key);
        *some = exponential(*some - peak);
        total += *some;
    }
    float shrink = expf(old_peak - peak);
    UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
        sums[vector] = shrink * ((Floats *)block->sums[query])[vector];
    for (int key = 0; key < seen; key++)
        UNROLLED for (int vector = 0; vector < DEPTH_VECTORS; vector++)
            sums[vector] += weights[key] * part_of(values + places[key], vector);
    memcpy(block->sums[query], sums, sizeof sums);
    block->peaks[query / LANES][query % LANES] = peak;
    block->totals[query / LANES][query % LANES] *= shrink;
    block->totals[query / LANES][query % LANES] += sum_of_lanes(total);
}

// Takes in all `count` keys that are `listed`.
static void attend_block(Block *block, const Key *listed, int64_t count, const Operand *keys, const Operand *values) {
    block->vectors = (block->count + LANES - 1) / LANES;
    for (int vector = 0; vector < block->vectors; vector++) block->peaks[vector] = (Floats){0} - 1e30f;
    for (int64_t first = 0; first < count; first += KEYS) {
        int length = least(KEYS, count - first), pairs = 0;
        uint64_t seers = 0;
        for (int64_t key = first; key < first + length; key++) {
            seers |= listed[key].seers;
            pairs += __builtin_popcountll(listed[key].seers);
        }
        if (pairs <= FEW_SEERS * block->vectors * length) {
            for (int query = 0; query < block->count; query++)
                if (seers >> query & 1) attend_alone(block, query, listed + first, length, keys, values);
            continue;
        }
        Stretch stretch;
        score(block, &stretch, listed + first, count - first, keys, values);
        for (int vector = 0; vector < block->vectors; vector++) weigh(block, &stretch, vector);
        Product summing = {
            .left = (Word *)stretch.weights, .left_row_gap = 1, .left_step_gap = QUERIES,
            .right = (Word *)stretch.values, .right_step_gap = PADDED_DEPTH,
            .out = block->sums[0], .out_row_gap = PADDED_DEPTH, .steps = stretch.count / PER_WORD, .adds = 1,
        };
        multiply(summing, block->count, DEPTH_VECTORS);
    }
}

// `keys` and `values` are (nodes, KEY_HEADS, DEPTH). `log_totals`, if given, gets the logarithm of each softmax's sum.
// The four arguments after it are a `KeyLists`.
void attend(const Operand (*queries)[KEY_HEADS][GROUPS][DEPTH], const Operand *keys, const Operand *values,
            Operand (*out)[KEY_HEADS][GROUPS][DEPTH], float (*log_totals)[KEY_HEADS][GROUPS], const int64_t *firsts,
            const Key *listed, const int64_t *ends, int64_t blocks, int64_t threads) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (int64_t number = 0; number < blocks; number++)
        for (int head = 0; head < KEY_HEADS; head++) {
            int64_t token = firsts[number], start = number ? ends[number - 1] : 0;
            Block block = {.count = (firsts[number + 1] - token) * GROUPS};
            for (int query = 0; query < block.count; query++) {
                block.heads[query] = queries[token + query / GROUPS][head][query % GROUPS];
                const Word *words = (const Word *)block.heads[query];
                for (int step = 0; step < STEPS; step++) block.queries[step][query] = words[step];
            }
            attend_block(&block, listed + start, ends[number] - start, keys + head * DEPTH, values + head * DEPTH);
            for (int query = 0; query < block.count; query++) {
                Operand *own = out[token + query / GROUPS][head][query % GROUPS];
                float total = block.totals[query / LANES][query % LANES], scale = 1 / total;
                for (int entry = 0; entry < DEPTH; entry++) own[entry] = to_operand(block.sums[query][entry] * scale);
                if (log_totals)
                    log_totals[token + query / GROUPS][head][query % GROUPS] =
                        block.peaks[query / LANES][query % LANES] + logf(total);
            }
        }
}

// A product of small matrices, cut into tiles whose sums fit in the processor's registers.

enum { ROWS = 6, VECTORS = REGISTERS / 8 };  // of a tile. The other registers hold the factors

// out (rows, columns) = left (rows, steps) times right (steps, columns). A `_gap` is how far apart neighbours lie.
typedef struct {
    const Word *left, *right;
    float *out;
    int64_t steps, left_row_gap, left_step_gap, right_step_gap, out_row_gap;
    int adds;           // whether to add to what `out` holds
    const char *ahead;  // memory that is needed next
    int64_t fetched;    // the bytes of it that each step of each tile fetches
} Product;

// With constant `rows` and `vectors`, the compiler unrolls the inner loops and keeps all sums in registers.
INLINE void multiply_tile(Product tile, int rows, int vectors) {
    Floats sums[ROWS][VECTORS];
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int vector = 0; vector < vectors; vector++)
            sums[row][vector] = tile.adds ? ((Floats *)(tile.out + row * tile.out_row_gap))[vector] : (Floats){0};
    for (int64_t step = 0; step < tile.steps; step++) {
        for (int64_t at = 0; at < tile.fetched; at += CACHE_LINE)
            __builtin_prefetch(tile.ahead + step * tile.fetched + at, 0, 2);
        const Words *right = (const Words *)(tile.right + step * tile.right_step_gap);
        UNROLLED for (int row = 0; row < rows; row++) {
            Word left = tile.left[row * tile.left_row_gap + step * tile.left_step_gap];
            UNROLLED for (int vector = 0; vector < vectors; vector++)
                sums[row][vector] = multiply_add(sums[row][vector], left, right[vector]);
        }
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int vector = 0; vector < vectors; vector++)
            ((Floats *)(tile.out + row * tile.out_row_gap))[vector] = sums[row][vector];
}

INLINE void multiply_rows(Product tile, int rows, int vectors) {
    switch (rows) {
        case 1: multiply_tile(tile, 1, vectors); break;
        case 2: multiply_tile(tile, 2, vectors); break;
        case 3: multiply_tile(tile, 3, vectors); break;
        case 4: multiply_tile(tile, 4, vectors); break;
        case 5: multiply_tile(tile, 5, vectors); break;
        default: multiply_tile(tile, ROWS, vectors);
    }
}

// The whole product, tile by tile. Its columns are `vectors` times LANES.
INLINE void multiply(Product whole, int64_t rows, int64_t vectors) {
    Product tile = whole;
    for (int64_t row = 0; row < rows; row += ROWS)
        for (int64_t vector = 0; vector < vectors; vector += VECTORS) {
            tile.left = whole.left + row * whole.left_row_gap;
            tile.right = whole.right + vector * LANES;
            tile.out = whole.out + row * whole.out_row_gap + vector * LANES;
            switch (least(VECTORS, vectors - vector)) {
                case 1: multiply_rows(tile, least(ROWS, rows - row), 1); break;
                case 2: multiply_rows(tile, least(ROWS, rows - row), 2); break;
                case 3: multiply_rows(tile, least(ROWS, rows - row), least(3, VECTORS)); break;
                default: multiply_rows(tile, least(ROWS, rows - row), VECTORS);
            }
            tile.ahead += tile.steps * tile.fetched;
        }
}

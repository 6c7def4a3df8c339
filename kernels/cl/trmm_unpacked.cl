// C = alpha A B on the matrix units in one launch, straight from the memory of a lower triangular A and of B.
//
// The lower a tile lies, the longer its sums. So a work-group takes two, as far from the bottom as from the top, and
// all groups have the same work.

#include "ring.cl"

// Adds a stage to the 16 rows that hold the lane's sums `i` and `i + 1`, term by term, as far as the diagonal. A matrix
// instruction would need zeros for the absent triangle, and a zero times an infinity is NaN.
INLINE void add_terms(Sums sums, int i, local const Stage *stage, Conjugated conjugated, bool unit, int first_row) {
    _Pragma("unroll 4") for (uint k = 0; k < DEPTH; k++) {
        UNROLL for (int r = i; r < i + 2; r++) {
            int row = lane_row() + ROW_OF(r), below_diagonal = row - first_row - (int)k / PARTS;
            bool one = unit && below_diagonal == 0, present = one ? k % PARTS == 0 : below_diagonal >= 0;
            double from_a = one ? 1 : left_real(stage->a, row, k);
            UNROLL for (int p = 0; p < PATCH_PAIRS; p++) {
                uint col = lane_col() + COL_OF(2 * p);
                double2 from_b = {right_real(stage->b, conjugated, col, k), right_real(stage->b, conjugated, col + 1, k)};
                if (present) sums[r][p] = from_a * from_b + sums[r][p];
            }
        }
    }
}

// Adds a stage whose first column meets the diagonal in the tile's row `first_row`.
INLINE void add_stage_on_diagonal(Sums sums, local const Stage *stage, Conjugated conjugated, bool unit,
                                  int first_row) {
    _Pragma("unroll 1") for (int k = 0; k < DEPTH; k += 4) {
        Fragments fragments;
        load_fragments(&fragments, stage, conjugated, k);
        UNROLL for (int i = 0; i < PATCH_ROWS; i += 2)
            if (warp_row() + ROW_OF(i) >= first_row + TERMS) add_to_rows(sums, i, &fragments);
    }
    UNROLL for (int i = 0; i < PATCH_ROWS; i += 2) {
        int top = warp_row() + ROW_OF(i);
        if (top < first_row + TERMS && first_row < top + 16) add_terms(sums, i, stage, conjugated, unit, first_row);
    }
}

KERNEL(ITEMS) void trmm(global const number *data_a, View a, global const number *data_b, View b,
                        global number *data_c, View c, number alpha) {
    local Stage stages[STAGES] __attribute__((aligned(128)));
    int down = ceil_div(c.rows, TILE_ROWS);
    int2 pair = in_rectangle(get_group_id(0), ceil_div(down, 2), ceil_div(c.cols, TILE_COLS));
    int upper = pair.x, lower = down - 1 - pair.x;
    _Pragma("unroll 1") for (int done = 0; done < (upper == lower ? 1 : 2); done++) {
        Corner tile = {(done ? upper : lower) * TILE_ROWS, pair.y * TILE_COLS};
        int rows = smaller(TILE_ROWS, c.rows - tile.top);
        Ring ring = start_ring(stages, data_a, a, data_b, b, tile, 0, tile.top + rows);
        Sums sums;
        EACH_SUM(i, p) sums[i][p] = 0;
        add_stages(sums, &ring, tile.top / TERMS);
        _Pragma("unroll 1") for (int first_row = 0; first_row < rows; first_row += TERMS) {
            fill(&ring);
            add_stage_on_diagonal(sums, current_stage(&ring), ring.conjugated, a.unit, first_row);
            turn(&ring);
        }
        store_sums(data_c, c, tile, alpha, 0, sums);
        stop_ring();
    }
}

// Householder's QR of a tall leaf of up to WIDTH columns: A = (I - V T V^H) R, with V in place of A.
//
// A reflector needs sums over all rows, so each column takes one pass over the leaf. In that of column k, every group
//   1. joins the products of column k with all columns, which the groups have left in the pass before;
//   2. works out the reflector from those, and applies it to its own rows;
//   3. leaves its part of the products of column k + 1.
// The pass of "column -1" only does the last. The products with columns to the right give the update, and those with
// columns to the left give T.

#include "long_sums.cl"
#include "notes.cl"
#include "view.cl"

// Each of the `groups` has `share` rows, as far as there are any, and the last one also makes R and T. Below their
// diagonals those are left as they are.
// 2^headroom is about the root of the rows. With that much less scale, no sum exceeds the norm of its column by much.
#define LEAF_PARAMETERS                                                                        \
    global number *data, View v, global number *data_r, View r, global number *data_t, View t, \
        global number *scratch, int groups, int share, int headroom
#define LEAF_ARGUMENTS data, v, data_r, r, data_t, t, scratch, groups, share, headroom

#define BATCH (TEAMS * RUN_ROWS)

#if ITEMS > 1  // registers cannot be indexed
#define EACH_ROW(i) UNROLL_ON_GPU for (int i = 0; i < RUN_ROWS; i++)
#else
#define EACH_ROW(i) for (int i = 0; i < RUN_ROWS; i++)
#endif
#define EACH_ROW_OF_LANE(i) for (int i = LANE; i < RUN_ROWS; i += LANES)

// A work-item's part of its team's rows.
typedef number Run[RUN_ROWS][HELD];

typedef struct {
    number v[TEAMS][RUN_ROWS], pivot[TEAMS][RUN_ROWS], w[WIDTH], alpha;
    Board given, next;
} Shared;

// Elements beyond the edges are zeros, so they drop out of all sums.
INLINE void load_run(Run x, global const number *data, View v, int top, int end) {
    EACH_COLUMN(h, j) {
        int count = j < v.cols ? end - top : 0;
        long at = position(v, top, j);
        EACH_ROW(i) {
            x[i][h] = i < count ? data[at] : 0;
            at += v.row_stride;
        }
    }
}

// Only the columns from `first` on have changed.
INLINE void store_run(Run x, global number *data, View v, int top, int end, int first) {
    EACH_COLUMN(h, j) {
        int count = j >= first && j < v.cols ? end - top : 0;
        long at = position(v, top, j);
        EACH_ROW(i) {
            if (i < count) data[at] = x[i][h];
            at += v.row_stride;
        }
    }
}

// Shows one column of a team's rows to all its lanes.
INLINE void publish(local number *to, Run x, int column) {
#if ITEMS > 1
    EACH_COLUMN(h, j) if (j == column) EACH_ROW(i) to[i] = x[i][h];
#else
    EACH_ROW(i) to[i] = x[i][column % WIDTH];
#endif
    AWAIT_GROUP();
}

// Each column gets a multiple of v. Column k starts from zeros, and so becomes v itself.
INLINE void reflect_run(Run x, int top, int k, Reflector reflector, const number *multiples, local const number *pivot,
                        local number *v) {
    EACH_ROW_OF_LANE(i) {
        number element = add_product(0, pivot[i] * two_to(-reflector.exponent), reflector.inverse);
        v[i] = top + i > k ? element : from_real(top + i == k);
    }
    AWAIT_GROUP();
    if (k >= 0) EACH_ROW(i) EACH_COLUMN(h, j) x[i][h] = add_product(j == k ? 0 : x[i][h], v[i], multiples[h]);
}

// If the team has that row.
INLINE void post_pivot_row(Mail mail, Run x, int top, int k) {
    if (k < top || k >= top + RUN_ROWS) return;
    Note row = EMPTY_NOTE;
    EACH_ROW(i) EACH_COLUMN(h, j) row.values[h] = top + i == k ? x[i][h] : row.values[h];
    post_note(mail, k, PIVOT_ROW, row);
}

// Adds the products of column k with all columns, in the rows below row k. long_sums.cl explains `banked`.
INLINE void add_products(Note *sums, number *banked, Run x, int top, int k, int headroom, local number *pivot) {
    publish(pivot, x, k);
    EACH_ROW_OF_LANE(i) if (top + i <= k) pivot[i] = 0;
    AWAIT_GROUP();
    int largest = 0;
    EACH_ROW(i) largest = max(largest, size_of(pivot[i]));
    int common = max(sums->exponent, smaller(exponent_in(largest) + headroom, TOP_EXPONENT));
    EACH_COLUMN(h, j) {
        sums->values[h] = lowered(sums->values[h], common - sums->exponent, j == k);
        banked[h] = lowered(banked[h], common - sums->exponent, j == k);
    }
    EACH_ROW(i) {
        number scaled = pivot[i] * two_to(-common);
        EACH_COLUMN(h, j) sums->values[h] = add_product(sums->values[h], conjugate(scaled), j == k ? scaled : x[i][h]);
    }
    EACH_COLUMN(h, j) BANK(number, banked[h], sums->values[h]);
    sums->exponent = common;
}

// With w = V^H v conjugated, T[:k, k] = -tau T[:k, :k] V[:, :k]^H v. Each row of T has one work-item for all passes.
// It reads a copy of T in `columns`, where neighbouring work-items have neighbouring elements.
INLINE void extend_t(global number *data, View t, global number *columns, int k, number tau, local const number *w) {
    for (int i = get_local_id(0); i <= k; i += ITEMS) {
        number sum = 0;
        UNROLL_ON_GPU for (int l = 0; l < WIDTH - 1; l++) {
            number element = columns[l * WIDTH + i];
            sum = l >= i && l < k ? add_product(sum, element, conjugate(w[l])) : sum;
        }
        data[position(t, i, k)] = columns[k * WIDTH + i] = i == k ? tau : add_product(0, -tau, sum);
    }
}

// If the group's rows are `held` in x, the pass does not touch the leaf's memory.
INLINE void pass(LEAF_PARAMETERS, int k, int group, Run x, bool held, Mail mail, int *patience, local Shared *shared) {
    int begin = min((long)group * share, (long)v.rows), end = begin + smaller(share, v.rows - begin);
    int top = begin + TEAM * RUN_ROWS;
    bool makes_r_and_t = k >= 0 && group == groups - 1;
    if (!held) load_run(x, data, v, top, end);  // early, so that the join hides the wait

    Note given = EMPTY_NOTE, pivot_row = EMPTY_NOTE, sums = EMPTY_NOTE;
    add_notes(mail, k, k < 0 ? 0 : groups, &given, &pivot_row, patience);
    EACH_COLUMN(h, j) if (TEAM == 0 && j == max(k, 0)) shared->alpha = pivot_row.values[h];
    pin_up(given, &shared->given);
    int exponent = exponent_of_all_teams(&shared->given);
    real squares = real_part(sum_of_all_teams(&shared->given, max(k, 0), k, exponent));
    Reflector reflector = reflector_of(shared->alpha, squares, exponent);
    number multiples[HELD], banked[HELD];
    EACH_COLUMN(h, j) {  // w = v^H A
        number below = lowered(sum_of_all_teams(&shared->given, j, k, exponent), reflector.exponent - exponent, false);
        number w = add_product(pivot_row.values[h], conjugate(reflector.inverse), below);
        multiples[h] = j > k ? add_product(0, -conjugate(reflector.tau), w) : from_real(j == k);
        if (TEAM == 0) shared->w[j] = w;
        if (makes_r_and_t && TEAM == 0 && j >= k && j < v.cols) {
            data_r[position(r, k, j)] = j == k ? from_real(reflector.beta) : pivot_row.values[h] + multiples[h];
        }
        banked[h] = 0;
    }

    for (int rows_left = end - begin; rows_left > 0; rows_left -= BATCH) {
        local number *pivot = shared->pivot[TEAM], *vector = shared->v[TEAM];
        if (!held) publish(vector, x, max(k, 0));  // else the pass before has left it
        reflect_run(x, top, k, reflector, multiples, held ? pivot : vector, vector);
        if (!held && k >= 0) store_run(x, data, v, top, end, k);
        post_pivot_row(mail, x, top, k + 1);
        add_products(&sums, banked, x, top, k + 1, headroom, pivot);
        top += BATCH;
        if (!held && rows_left > BATCH) load_run(x, data, v, top, end);
    }

    EACH_COLUMN(h, j) sums.values[h] += banked[h];
    pin_up(sums, &shared->next);
    if (TEAM == TEAMS - 1) {
        sums.exponent = exponent_of_all_teams(&shared->next);
        EACH_COLUMN(h, j) sums.values[h] = sum_of_all_teams(&shared->next, j, k + 1, sums.exponent);
        post_note(mail, k + 1, group, sums);
    }
    if (makes_r_and_t) extend_t(data_t, t, scratch, k, reflector.tau, shared->w);
}

// Passes `first` up to `end`, of `count` groups from `group` on. The notes lie in scratch memory, behind the copy of T.
INLINE void passes_in_memory(LEAF_PARAMETERS, int first, int end, int group, int count, local Shared *shared) {
    for (int done = 0; done < (end - first) * count; done++) {
        Run x;
        int patience = 0;
        Mail mail = (Mail)(scratch + WIDTH * WIDTH);
        pass(LEAF_ARGUMENTS, first + done / count, group + done % count, x, false, mail, &patience, shared);
        if (ITEMS > 1) barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
}

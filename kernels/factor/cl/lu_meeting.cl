// LU's leaf in one launch, for NVIDIA's GPUs. Each work-item holds ROWS rows in registers, and the work-groups meet
// once for each column: each posts its best row, and all read the best of those. If a meeting fails, the last group to
// leave factors the leaf alone, with the same arithmetic.

#include "lu_passes.cl"
#include "mail.cl"

#define KEY_WORDS 3
#define ROW_WORDS (WIDTH * (int)sizeof(number) / 4)

#define EACH_COLUMN(j) UNROLL for (int j = 0; j < WIDTH; j++)
#define EACH_ROW(r) UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_ROW_WORD(w) for (int w = get_local_id(0); w < ROW_WORDS; w += ITEMS)

typedef union {
    number values[WIDTH];
    uint words[ROW_WORDS];
} Row;

// The keys of all groups lie side by side, since every group reads them all.
INLINE Mail key_word(Mail mail, int k, int group, int word) {
    return mail + COUNTER_WORDS + (k % 2 * KEY_WORDS + word) * (int)get_num_groups(0) + group;
}

INLINE Mail row_word(Mail mail, int k, int group, int word) {
    return mail + COUNTER_WORDS + 2 * KEY_WORDS * (int)get_num_groups(0) + (2 * group + k % 2) * ROW_WORDS + word;
}

INLINE void post_key(Mail mail, int k, int group, Candidate best) {
    *key_word(mail, k, group, 0) = stamped(best.size >> 32, k);
    *key_word(mail, k, group, 1) = stamped(best.size, k);
    *key_word(mail, k, group, 2) = stamped(best.place, k);
}

// A work-item that waits in vain has no `patience` left from then on, and what it returns means nothing.
INLINE Candidate await_key(Mail mail, int k, int group, int *patience) {
    for (int tries = 0; tries < *patience; tries++) {
        ulong high = *key_word(mail, k, group, 0), low = *key_word(mail, k, group, 1);
        ulong place = *key_word(mail, k, group, 2);
        if (is_for(high, k) & is_for(low, k) & is_for(place, k)) return candidate(high << 32 | (uint)low, place, group);
    }
    *patience = 0;
    return no_candidate();
}

INLINE uint await_word(Mail from, int k, int *patience) {
    for (int tries = 0; tries < *patience; tries++) {
        ulong word = *from;
        if (is_for(word, k)) return word;
    }
    *patience = 0;
    return 0;
}

// Registers cannot be indexed, so a row turns by one element for each column, and the current one is always x[0].
INLINE void eliminate_and_turn(number x[WIDTH], local const Row *pivot_row, int columns_left, bool is_below) {
    number l = is_below ? multiplier(x[0], pivot_row->values[0]) : x[0];
    UNROLL for (int j = 1; j < WIDTH; j++) {
        number updated = add_product(x[j], -l, pivot_row->values[j]);
        x[j - 1] = is_below && j < columns_left ? updated : x[j];
    }
    x[WIDTH - 1] = l;
}

// `mail` is all zeros before and after. There are at most ITEMS groups, and a wait reads at most `patience` times.
KERNEL(ITEMS) void meeting(LEAF_PARAMETERS, Mail mail, int patience) {
    local Contest contest;
    local Row own_row, pivot_row;
    local Candidate chosen[WIDTH];
    local uint absences, agreed, earlier;
    int item = get_local_id(0), group = get_group_id(0), groups = get_num_groups(0);
    int top = group * ROWS * ITEMS + item, places[ROWS];
    number x[ROWS][WIDTH];
    EACH_ROW(r) {
        int i = top + r * ITEMS;
        places[r] = i < a.rows ? i : -1;
        EACH_COLUMN(j) x[r][j] = i < a.rows && j < a.cols ? data[position(a, i, j)] : from_real(0);
    }
    patience = patience_at_start(mail, patience);
    if (item == 0) absences = 0;

    for (int k = 0; k < a.cols; k++) {
        Candidate best = no_candidate();
        EACH_ROW(r) if (places[r] >= k) best = better(best, candidate(size_of(x[r][0]), places[r], group));
        best = best_in_group(best, contest);
        if (item == 0) post_key(mail, k, group, best);
        EACH_ROW(r) if (places[r] == best.place) EACH_COLUMN(j) own_row.values[j] = x[r][j];
        if (absences) patience = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW_WORD(w) *row_word(mail, k, group, w) = stamped(own_row.words[w], k);

        Candidate pivot = best_in_group(item < groups ? await_key(mail, k, item, &patience) : no_candidate(), contest);
        EACH_ROW_WORD(w) pivot_row.words[w] = await_word(row_word(mail, k, pivot.holder, w), k, &patience);
        if (item == 0) chosen[k] = pivot;
        if (!patience) atomic_inc(&absences);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW(r) {
            places[r] = place_after_swap(places[r], k, pivot);
            eliminate_and_turn(x[r], &pivot_row, a.cols - k, places[r] > k);
        }
    }

    if (item == 0) agreed = is_unanimous(mail, !absences, patience);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (int k = 0; k < 2; k++) {
        if (item < KEY_WORDS) *key_word(mail, k, group, item) = 0;
        EACH_ROW_WORD(w) *row_word(mail, k, group, w) = 0;
    }
    if (agreed) {
        EACH_ROW(r) EACH_COLUMN(j) {
            int i = top + r * ITEMS, column = j + a.cols - WIDTH;
            if (i < a.rows && column >= 0) data[position(a, i, column)] = x[r][j];
        }
        for (int k = 0; group == 0 && item == 0 && k < a.cols; k++) record_pivot(LEAF_ARGUMENTS, k, chosen[k]);
    }

    int end = leaves_last(mail, &earlier) && !agreed ? a.cols : -1;
    for (int k = -1; k < end; k++) pass(LEAF_ARGUMENTS, k, 0, 1, contest);
}

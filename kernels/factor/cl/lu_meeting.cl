// LU's leaf in one launch, for NVIDIA's GPUs. Each work-item holds ROWS rows in registers, and the work-groups meet
// once for each column: each posts its best row, and all read the best of those. If a meeting fails, the last group to
// leave factors the leaf alone, with the same arithmetic.

#include "lu_passes.cl"
#include "mail.cl"

#define KEY_WORDS 2
#define KEYS_AT_ONCE 4
#define ROW_WORDS (WIDTH * (int)sizeof(number) / 4)

#define EACH_COLUMN(j) UNROLL for (int j = 0; j < WIDTH; j++)
#define EACH_ROW(r) UNROLL for (int r = 0; r < ROWS; r++)

typedef union {
    number values[WIDTH];
    uint words[ROW_WORDS];
} __attribute__((aligned(16))) Row;

#if REDUCES_IN_WARPS
#define WARP 32

INLINE uint most_in_warp(uint own) {
    uint most;
    __asm__ volatile("redux.sync.max.u32 %0, %1, 0xffffffff;" : "=r"(most) : "r"(own));
    return most;
}

// A leaf that fits in registers has fewer than 2^24 rows, and at most 256 groups.
INLINE Candidate best_in_warp(Candidate own, local Candidate *contest) {
    uint high = most_in_warp(own.size >> 32);
    ulong size = (ulong)high << 32 | most_in_warp(own.size >> 32 == high ? own.size : 0);
    uint first = ~most_in_warp(own.size == size ? ~((uint)own.place << 8 | own.holder) : 0);
    return candidate(size, first >> 8, first & 255);
}

#else  // the whole group stands in for a warp
#define WARP ITEMS
#define best_in_warp best_in_group
#endif

#define WARPS (ITEMS / WARP)
#define WORDS_OF_LANE ((ROW_WORDS + WARP - 1) / WARP)
#define EACH_ROW_WORD(n, w) \
    UNROLL for (int n = 0, w = get_local_id(0); n < WORDS_OF_LANE; n++, w += WARP) if (w < ROW_WORDS)

// The keys of all groups lie side by side, since every group reads them all.
INLINE Mail key_word(Mail mail, int k, int group, int word) {
    return mail + COUNTER_WORDS + (k % 2 * KEY_WORDS + word) * (int)get_num_groups(0) + group;
}

INLINE Mail row_word(Mail mail, int k, int group, int word) {
    return mail + COUNTER_WORDS + 2 * KEY_WORDS * (int)get_num_groups(0) + (2 * group + k % 2) * ROW_WORDS + word;
}

// Each word of a key has half of the size, and half of the place.
INLINE void post(Mail mail, int k, Candidate best, local const Row *row) {
    int group = get_group_id(0);
    if (get_local_id(0) == 0) {
        *key_word(mail, k, group, 0) = stamped(best.size, k) | (ulong)best.place << 48;
        *key_word(mail, k, group, 1) = stamped(best.size >> 32, k) | (ulong)best.place >> 16 << 48;
    }
    EACH_ROW_WORD(n, w) *row_word(mail, k, group, w) = stamped(row->words[w], k);
}

// The best of this work-item's share of the keys. If it waits in vain, it has no `patience` left from then on, and
// what it returns means nothing.
INLINE Candidate await_keys(Mail mail, int k, int *patience) {
    Candidate best = no_candidate();
    for (int first = get_local_id(0), groups = get_num_groups(0); first < groups; first += KEYS_AT_ONCE * WARP) {
        ulong words[KEYS_AT_ONCE][KEY_WORDS];
        bool have_arrived;
        int tries = 0;
        do {
            have_arrived = true;
            UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) UNROLL for (int w = 0; w < KEY_WORDS; w++) {
                words[n][w] = *key_word(mail, k, smaller(first + n * WARP, groups - 1), w);
                have_arrived &= is_for(words[n][w], k);
            }
        } while (!have_arrived && ++tries < *patience);
        if (!have_arrived) *patience = 0;
        UNROLL for (int n = 0; n < KEYS_AT_ONCE; n++) {
            ulong low = words[n][0], high = words[n][1];
            int holder = smaller(first + n * WARP, groups - 1);
            best = better(best, candidate(high << 32 | (uint)low, high >> 48 << 16 | low >> 48, holder));
        }
    }
    return best;
}

INLINE void await_row(Mail mail, int k, int group, local Row *row, int *patience) {
    ulong words[WORDS_OF_LANE];
    bool have_arrived;
    int tries = 0;
    do {
        have_arrived = true;
        EACH_ROW_WORD(n, w) have_arrived &= is_for(words[n] = *row_word(mail, k, group, w), k);
    } while (!have_arrived && ++tries < *patience);
    if (!have_arrived) *patience = 0;
    EACH_ROW_WORD(n, w) row->words[w] = words[n];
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

// `mail` is all zeros before and after. The first warp of each group handles it, and reads at most `patience` times
// in a wait.
KERNEL(ITEMS) void meeting(LEAF_PARAMETERS, Mail mail, int patience) {
    local Contest contest;
    local Row best_rows[WARPS], pivot_row;
    local Candidate bests[WARPS], chosen[WIDTH];
    local uint absences, agreed, earlier;
    int item = get_local_id(0), group = get_group_id(0), warp = item / WARP;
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
        EACH_ROW(r) if (places[r] >= k) best = better(best, candidate(size_of(x[r][0]), places[r], warp));
        best = best_in_warp(best, contest);
        if (item % WARP == 0) bests[warp] = best;
        EACH_ROW(r) if (places[r] == best.place) EACH_COLUMN(j) best_rows[warp].values[j] = x[r][j];
        barrier(CLK_LOCAL_MEM_FENCE);

        if (WARPS == 1 || warp == 0) {
            best = best_in_warp(bests[item % WARPS], contest);
            post(mail, k, best, best_rows + best.holder);
            best = best_in_warp(await_keys(mail, k, &patience), contest);
            if (item == 0) chosen[k] = best;
            await_row(mail, k, best.holder, &pivot_row, &patience);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW(r) {
            places[r] = place_after_swap(places[r], k, chosen[k]);
            eliminate_and_turn(x[r], &pivot_row, a.cols - k, places[r] > k);
        }
    }

    if (!patience) atomic_inc(&absences);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) agreed = is_unanimous(mail, !absences, patience);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (int k = 0; k < 2; k++) {
        if (item < KEY_WORDS) *key_word(mail, k, group, item) = 0;
        if (warp == 0) EACH_ROW_WORD(n, w) *row_word(mail, k, group, w) = 0;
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

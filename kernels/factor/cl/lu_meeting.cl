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
INLINE void post_key(Mail mail, int k, int group, Candidate best) {
    *key_word(mail, k, group, 0) = stamped(best.size, k) | (ulong)best.place << 48;
    *key_word(mail, k, group, 1) = stamped(best.size >> 32, k) | (ulong)best.place >> 16 << 48;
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
INLINE number eliminated(number x[WIDTH], int j, number l, local const Row *pivot_row, bool is_changed) {
    number updated = add_product(x[j], -l, pivot_row->values[j]);
    return is_changed ? updated : x[j];
}

INLINE void eliminate_and_turn(number x[WIDTH], number l, local const Row *pivot_row, int columns_left, bool is_below) {
    UNROLL for (int j = 1; j < WIDTH; j++) x[j - 1] = eliminated(x, j, l, pivot_row, is_below && j < columns_left);
    x[WIDTH - 1] = l;
}

// The leaf is loaded and stored with neighbouring work-items on neighbouring elements, CHUNK of them in each row.
#define CHUNK (WIDTH * (int)sizeof(number) < 64 ? WIDTH : 64 / (int)sizeof(number))
typedef number Chunks[ITEMS][CHUNK + 1];  // the padding spreads the rows over the banks

// The (row, column) that a work-item has in x[j] then, among ITEMS rows.
INLINE int2 in_memory_order(int j) {
    int item = get_local_id(0);
    return (int2)((j % CHUNK * ITEMS + item) / CHUNK, j / CHUNK * CHUNK + item % CHUNK);
}

// From that order to a row for each work-item, or back.
INLINE void rearrange(number x[WIDTH], bool into_rows, local Chunks chunks) {
#define IN_MEMORY_ORDER(j) &chunks[in_memory_order(j).x][in_memory_order(j).y]
#define IN_ROWS(j) &chunks[get_local_id(0)][j]
    UNROLL for (int first = 0; first < WIDTH; first += CHUNK) {
        UNROLL for (int j = 0; j < CHUNK; j++) *(into_rows ? IN_MEMORY_ORDER(j) : IN_ROWS(j)) = x[first + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int j = 0; j < CHUNK; j++) x[first + j] = *(into_rows ? IN_ROWS(j) : IN_MEMORY_ORDER(j));
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

// `mail` is all zeros before and after. The first warp of each group handles it, and reads at most `patience` times
// in a wait.
KERNEL(ITEMS) void meeting(LEAF_PARAMETERS, Mail mail, int patience) {
    local Contest contest;
    local Chunks chunks;
    local Row own_row, pivot_row;
    local Candidate bests[WARPS], chosen[WIDTH];
    local uint absences, agreed, earlier;
    int item = get_local_id(0), group = get_group_id(0), warp = item / WARP;
    int top = group * ROWS * ITEMS, places[ROWS];
    number x[ROWS][WIDTH], multipliers[ROWS], leading[ROWS];
    EACH_ROW(r) EACH_COLUMN(j) {
        int2 at = in_memory_order(j) + (int2)(top + r * ITEMS, 0);
        x[r][j] = at.x < a.rows && at.y < a.cols ? data[position(a, at.x, at.y)] : from_real(0);
    }
    EACH_ROW(r) {
        int i = top + r * ITEMS + item;
        rearrange(x[r], true, chunks);
        places[r] = i < a.rows ? i : -1;
        leading[r] = x[r][0];
    }
    patience = patience_at_start(mail, patience);
    if (item == 0) absences = 0;

    // A key needs only the `leading` element of each row. So the rest is eliminated while the key travels.
    for (int k = 0; k < a.cols; k++) {
        Candidate best = no_candidate();
        EACH_ROW(r) if (places[r] >= k) best = better(best, candidate(size_of(leading[r]), places[r], 0));
        best = best_in_warp(best, contest);
        if (item % WARP == 0) bests[warp] = best;
        barrier(CLK_LOCAL_MEM_FENCE);
        best = best_in_warp(bests[item % WARPS], contest);
        if (item == 0) post_key(mail, k, group, best);

        if (k > 0) EACH_ROW(r) eliminate_and_turn(x[r], multipliers[r], &pivot_row, a.cols - k + 1, places[r] >= k);
        EACH_ROW(r) if (places[r] == best.place) EACH_COLUMN(j) own_row.values[j] = x[r][j];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (WARPS == 1 || warp == 0) {
            EACH_ROW_WORD(n, w) *row_word(mail, k, group, w) = stamped(own_row.words[w], k);
            best = best_in_warp(await_keys(mail, k, &patience), contest);
            if (item == 0) chosen[k] = best;
            await_row(mail, k, best.holder, &pivot_row, &patience);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_ROW(r) {
            places[r] = place_after_swap(places[r], k, chosen[k]);
            multipliers[r] = places[r] > k ? multiplier(x[r][0], pivot_row.values[0]) : x[r][0];
            leading[r] = eliminated(x[r], 1, multipliers[r], &pivot_row, true);
        }
    }
    EACH_ROW(r) eliminate_and_turn(x[r], multipliers[r], &pivot_row, 1, false);

    if (!patience) atomic_inc(&absences);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) agreed = is_unanimous(mail, !absences, patience);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (int k = 0; k < 2; k++) {
        if (item < KEY_WORDS) *key_word(mail, k, group, item) = 0;
        if (warp == 0) EACH_ROW_WORD(n, w) *row_word(mail, k, group, w) = 0;
    }
    EACH_ROW(r) rearrange(x[r], false, chunks);
    if (agreed) {
        EACH_ROW(r) EACH_COLUMN(j) {
            int2 at = in_memory_order(j) + (int2)(top + r * ITEMS, a.cols - WIDTH);
            if (at.x < a.rows && at.y >= 0) data[position(a, at.x, at.y)] = x[r][j];
        }
        for (int k = 0; group == 0 && item == 0 && k < a.cols; k++) record_pivot(LEAF_ARGUMENTS, k, chosen[k]);
    }

    int end = leaves_last(mail, &earlier) && !agreed ? a.cols : -1;
    for (int k = -1; k < end; k++) pass(LEAF_ARGUMENTS, k, 0, 1, contest);
}

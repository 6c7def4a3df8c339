// The guard: it accepts a block of C only if it can prove that the error of each sum in it is small.
//
// The only error comes from rounding the factors to integers. The guard compares a bound E of that error with c u L,
// where u is the unit roundoff, L is a lower bound of |A||B|, and c is the number of roundings that is allowed.
// docs/kernels.md has the proof. There are two ways to an L:
//
//   judge_all    From the mean and the spread of each row's magnitudes. That is nearly free, and proves evenly
//                sized factors, such as normally distributed ones.
//   judge_each   From the int8 product of the magnitudes, which is computed only if `judge_all` has failed.

#include "residue_blocks.cl"

// Covers the rounding of the guard's own arithmetic, which is a few parts in 2^24.
#define SAFETY 0.999f

// `magnitudes` is L. A row that must be refused has a `rounding` of NaN, which makes the comparison false.
INLINE bool is_proved(Row left, Row right, float magnitudes, int depth) {
    // A native sum of t nonzero terms has t roundings, and the rebuild takes one of them. So with a single term no
    // error is allowed, and A times the identity stays A.
    float roundings = fmin(GUARD_FACTOR * sqrt((float)depth), fmax(0.0f, smaller(left.terms, right.terms) - 1));
    float error = left.rounding * right.weight + right.rounding * left.weight;
    return error <= SAFETY * (float)(REAL_EPSILON / 2) * roundings * magnitudes;
}

// A row that is as hard to prove as both. Its unit is its own mean magnitude, and its weight counts for one term.
INLINE Row worse_of(Row a, Row b) {
    a.moduli = max(a.moduli, b.moduli);
    a.terms = b.terms ? smaller(a.terms, b.terms) : a.terms;  // a row of zeros has no error
    a.spread = fmax(a.spread, b.spread);
    a.rounding = a.coarseness = fmax(a.coarseness, b.coarseness);
    a.weight = 1 + a.rounding;
    return a;
}

// All work-items of the group take part. `shares[0]` is the result.
INLINE void find_worst_row(local Row shares[ITEMS], global const uchar *buffer, Factor factor) {
    uint item = get_local_id(0);
    Row worst = {0, 0, FEWEST_MODULI, INT_MAX, 0, 1, 0, 0};
    for (int row = item; row < factor.extent; row += ITEMS) worst = worse_of(worst, rows_of(buffer, factor)[row]);
    shares[item] = worst;
    for (uint apart = ITEMS / 2; apart; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < apart) shares[item] = worse_of(shares[item], shares[item + apart]);
    }
}

// There is one work-group.
KERNEL(ITEMS) void judge_all(PRODUCT_PARAMETERS) {
    local Row lefts[ITEMS], rights[ITEMS];
    find_worst_row(lefts, a, product.left);
    find_worst_row(rights, b, product.right);
    if (get_local_id(0) == 0) {
        Row left = lefts[0], right = rights[0];
        bool proved = is_proved(left, right, fmax(0.0f, 1 - left.spread * right.spread), product.left.depth);
        summary_in(scratch)->on_all = proved ? max(left.moduli, right.moduli) : REFUSED;
    }
}

INLINE uint byte_of(uint4 chunk, int e) {
    return (e < 4 ? chunk.x : e < 8 ? chunk.y : e < 12 ? chunk.z : chunk.w) >> e % 4 * 8 & 255;
}

// Both parts of a complex sum have the same E, so the part with the smaller L decides. A larger byte is a larger L.
INLINE uint4 least_magnitudes(global uchar *scratch, Product product, int block, uint lane) {
    uint4 least = sums_of(scratch, product, MAGNITUDES, block)[lane];
#if PARTS == 2
    least = as_uint4(min(as_uchar16(least), as_uchar16(sums_of(scratch, product, MAGNITUDES + 1, block)[lane])));
#endif
    return least;
}

// The moduli that a lane's sums need, or INT_MAX if one of them fails.
INLINE int judge_lane(global const uchar *a, global const uchar *b, Product product, int2 first, uint4 magnitudes) {
    int needed = FEWEST_MODULI;
    UNROLL_ON_GPU for (int e = 0; e < 16; e++) {
        int i = first.x + PATCH_ROW(e), j = first.y + PATCH_COL(e);
        Row left = row_of(a, product.left, i), right = row_of(b, product.right, j);
        needed = max(needed, max(left.moduli, right.moduli));
        bool proved = is_proved(left, right, magnitude_of_byte(byte_of(magnitudes, e)), product.left.depth);
        if (!proved && is_stored(product.c, i, j)) needed = INT_MAX;
    }
    return needed;
}

// A work-group takes a block, and its work-items share out the block's lanes.
KERNEL(ITEMS) void judge_each(PRODUCT_PARAMETERS) {
    local int most_needed;
    Corner corner = block_corner(product.c, get_group_id(0));
    int on_all = summary_in(scratch)->on_all;
    if (get_local_id(0) == 0) most_needed = on_all;
    barrier(CLK_LOCAL_MEM_FENCE);
    int needed = FEWEST_MODULI;
    for (uint lane = get_local_id(0); on_all == REFUSED && lane < LANES; lane += ITEMS) {
        int2 first = first_sum(corner, lane);
        if (!has_sums(product, first)) continue;
        uint4 magnitudes = least_magnitudes(scratch, product, get_group_id(0), lane);
        needed = max(needed, judge_lane(a, b, product, first, magnitudes));
    }
    if (on_all == REFUSED) atomic_max(&most_needed, needed);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0 && is_inside(product.c, corner))
        *verdict_at(scratch, product.c, corner.top, corner.left) = most_needed == INT_MAX ? REFUSED : most_needed;
}

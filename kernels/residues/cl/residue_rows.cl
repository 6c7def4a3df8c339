// Measures each row of a factor, and chooses how it is scaled and rounded to integers.
//
// A work-group takes ROWS rows. SHARERS work-items take the terms of a row in turn, and one work-item then joins
// their totals in a fixed order and writes the row's `Row`. A complex row counts as one of twice as many reals.

#include "residue_factor.cl"

#define ROWS 16
#define SHARERS (ITEMS / ROWS)
#define BATCH (128 / (int)sizeof(number))  // the loads that a work-item has under way

// The guard refuses a row whose sum of squares is outside these limits. Within them, that sum is accurate although tiny
// squares underflow, and all powers of two that scale the row, or scale a result back, are normal numbers.
#define LEAST_SQUARES 0x1p-800
#define MOST_SQUARES 0x1p800

// For each number of moduli, 0.49 P, where P is their product. A row is scaled so that its squares sum to less. By the
// Cauchy-Schwarz inequality, the dot product of two such rows then lies between -P / 2 and P / 2, where no two integers
// have the same residues. The step from 0.49 to 0.5 covers the rounding of the terms, and that in the rebuild.
constant double capacities[] = CAPACITIES;

typedef struct {
    double magnitudes, squares;
    int terms;
    int lowest_bit;  // every term is a multiple of 2^lowest_bit
} Totals;

INLINE int exponent_of(double x) { return (int)(as_ulong(x) >> 52 & 2047) - 1023; }

INLINE Totals totals_of(double x) {
    ulong digits = as_ulong(x) | 1UL << 52;
    // The popcount is the number of zeros at the end of the digits.
    int lowest_bit = exponent_of(x) - 52 + (int)popcount(~digits & (digits - 1));
    Totals totals = {fabs(x), x * x, x != 0, x != 0 ? lowest_bit : 1024};
    return totals;
}

INLINE Totals joined(Totals a, Totals b) {
    Totals both = {a.magnitudes + b.magnitudes, a.squares + b.squares, a.terms + b.terms,
                   smaller(a.lowest_bit, b.lowest_bit)};
    return both;
}

INLINE Totals with_term(Totals totals, number term) {
    UNROLL for (int part = 0; part < PARTS; part++) totals = joined(totals, totals_of(part_of(term, part)));
    return totals;
}

// The largest terms set a row's scale. The further they stand out, the fewer digits the other terms keep, until the
// guard refuses the row. Each further modulus gives it 3 or 4 more bits, and costs much less than a refusal.
INLINE int moduli_needed(double unevenness) {
    return smaller(MOST_MODULI, FEWEST_MODULI + (unevenness > 3) + (unevenness > 7));
}

INLINE Row described(Totals totals, int depth, int fewest_moduli) {
    // A row of zeros is exact. Any other is refused, by a `rounding` of NaN, unless that is replaced below.
    Row row = {0, 0, FEWEST_MODULI, totals.terms, totals.terms ? NAN : 0, 0, totals.terms ? INFINITY : 0, 0};
    if (!(totals.squares > LEAST_SQUARES && totals.squares < MOST_SQUARES)) return row;  // also NaN and infinity
    double mean = totals.magnitudes / depth;
    double unevenness = sqrt(totals.squares / depth) / mean;  // 1.25 for a normal distribution
    row.spread = (float)sqrt(1.000001 * unevenness * unevenness - 1);  // the excess covers every rounding
    row.moduli = max(fewest_moduli, moduli_needed(unevenness));
    row.shift = exponent_of(capacities[row.moduli] / totals.squares) >> 1;
    row.magnitude_shift = 4 - exponent_of(mean);  // their mean becomes 16 to 32

    // Native arithmetic may multiply integers exactly, so a row of integers is refused if scaling would round it.
    // Rows of very large numbers do not count, since every float above 2 / epsilon is an integer.
    double largest_integer = 2 / REAL_EPSILON;
    bool integers = totals.lowest_bit >= 0 && totals.squares <= depth * largest_integer * largest_integer;
    if (totals.lowest_bit + row.shift >= 0)
        row.rounding = 0;
    else if (!integers)
        row.rounding = (float)power_of_two(row.magnitude_shift - row.shift - 1);
    row.weight = (float)(totals.magnitudes * power_of_two(row.magnitude_shift)) + depth * row.rounding;
    if (!isnan(row.rounding)) row.coarseness = row.rounding / (float)(mean * power_of_two(row.magnitude_shift));
    return row;
}

INLINE Totals share_of_row(global const number *data, View view, Factor factor, int row, int sharer) {
    Totals totals = totals_of(0);
    int k = factor.first + sharer, end = factor.first + factor.depth;
    for (; view.structure == GENERAL && k + (BATCH - 1) * SHARERS < end; k += BATCH * SHARERS) {
        number terms[BATCH];
        UNROLL_ON_GPU for (int e = 0; e < BATCH; e++) terms[e] = data[position(view, row, k + e * SHARERS)];
        UNROLL_ON_GPU for (int e = 0; e < BATCH; e++) totals = with_term(totals, terms[e]);
    }
    for (; k < end; k += SHARERS) totals = with_term(totals, read_element(data, view, row, k));
    return totals;
}

KERNEL(ITEMS) void measure_rows(global const number *data, View view, global uchar *buffer, Factor factor,
                                int fewest_moduli) {
    local Totals shares[SHARERS][ROWS];
    // Neighbouring work-items read neighbouring terms.
    int item = get_local_id(0), top = get_group_id(0) * ROWS;
    int sharer = view.row_major ? item % SHARERS : item / ROWS, own = view.row_major ? item / SHARERS : item % ROWS;
    shares[sharer][own] = share_of_row(data, view, factor, smaller(top + own, factor.extent - 1), sharer);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < ROWS) {
        Totals totals = shares[0][item];
        for (int other = 1; other < SHARERS; other++) totals = joined(totals, shares[other][item]);
        rows_of(buffer, factor)[top + item] = described(totals, PARTS * factor.depth, fewest_moduli);
    }
}

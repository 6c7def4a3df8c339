// Finds each sum of the accepted blocks from its residues, by the Chinese remainder theorem, and stores it in C.
//
// Let P be the product of the moduli, and w_i the multiple of all others that is 1 modulo moduli[i]. A sum with the
// residues r_i is then S - q P, where S = r_0 w_0 + r_1 w_1 + ... and q is the integer that is nearest to S / P.
//
// S - q P is computed exactly, in 128 bits. For q it is enough to know S / P within 0.006, from short fractions,
// because the rows were scaled so that S / P is never further than about 0.49 from an integer.
//
// A complex sum x + y i has the residues u = x + j y and v = x - j y. So u + v stands for 2 x, and u - v for 2 j y.
// The weights of the real part are divided by 2, and those of the imaginary part by 2 j, modulo moduli[i].

// A work-item takes one word of a lane's chunk at a time, which is 2 x 2 real sums or 1 x 2 complex ones. More would
// take so many registers that too few work-items would fit a compute unit to keep its memory busy.
#if PARTS == 1
typedef uint Word;
#else
typedef ushort Word;
#endif
#define WORDS_IN_CHUNK (4 * PARTS)
#define WORDS_IN_GROUP (WORDS_IN_CHUNK * LANES / GROUPS_IN_BLOCK)
#define PATCH_ROWS (2 / PARTS)
#define PATCH_COLS (2 * PARTS)
#define ROW_OF(i) PATCH_ROW(2 * (i))
#define COL_OF(j) (j)
#define EACH_PAIR(pair) UNROLL for (int pair = 0; pair < 2; pair++)
#define SUMS(pair) sums[(pair) / PATCH_PAIRS][(pair) % PATCH_PAIRS]

#include "residue_blocks.cl"
#include "store.cl"

#define COUNTS (MOST_MODULI - FEWEST_MODULI + 1)

// The bound is a constant, so that the loop is unrolled even before its function is inlined.
#define EACH_MODULUS(i, count) UNROLL_ON_GPU for (int i = 0; i < MOST_MODULI; i++) if (i < (count))

// The w_i and -P, for each number of moduli. They are stored modulo 2^128, in four limbs of 32 bits.
constant uint weights[PARTS][COUNTS][MOST_MODULI][4] = WEIGHTS;
constant uint negated_products[COUNTS][4] = NEGATED_PRODUCTS;
constant uint fractions[PARTS][COUNTS][MOST_MODULI] = FRACTIONS;  // w_i / P, in units of 2^-FRACTION_BITS

// The double that is nearest to a signed integer of 128 bits. Its top 64 bits are converted, with the last of them set
// if any lower bit is, so that it is rounded only once.
INLINE double rounded(ulong high, ulong low) {
    bool negative = (long)high < 0;
    if (negative) high = ~high + !low, low = -low;
    int excess = 64 - (int)clz(high);
    ulong lost = excess ? low << (64 - excess) : 0, kept = excess ? high << (64 - excess) | low >> excess : low;
    double size = (double)(kept | (lost != 0)) * power_of_two(excess);
    return negative ? -size : size;
}

// The r_i of one part of a sum, from byte `e` of the words of modulus i. It is less than PARTS times the modulus.
INLINE uint residue_of_part(const uint words[PARTS], int e, int part, int i) {
    uint u = words[0] >> 8 * e & 255, v = words[PARTS - 1] >> 8 * e & 255;
    return PARTS == 1 ? u : part ? u + moduli[i] - v : u + v;
}

// One part of the sum whose residues are byte `e` of the words of the first `count` moduli.
INLINE double rebuilt(uint residues[MOST_MODULI][PARTS], int count, int e, int part) {
    int table = count - FEWEST_MODULI;
    ulong limbs[4] = {0, 0, 0, 0};
    uint multiple = 1 << (FRACTION_BITS - 1);  // q, in the fractions' units; it starts at one half, to round to nearest
    EACH_MODULUS(i, count) {
        uint r = residue_of_part(residues[i], e, part, i);
        multiple += r * fractions[part][table][i];
        UNROLL for (int limb = 0; limb < 4; limb++) limbs[limb] += (ulong)r * weights[part][table][i][limb];
    }
    UNROLL for (int limb = 0; limb < 4; limb++)
        limbs[limb] += (ulong)(multiple >> FRACTION_BITS) * negated_products[table][limb];
    limbs[1] += limbs[0] >> 32;
    ulong low = limbs[1] << 32 | (uint)limbs[0], high = (limbs[1] >> 32) + limbs[2] + (limbs[3] << 32);
    return count <= 8 ? (double)(long)low : rounded(high, low);  // with 8 moduli, P is below 2^64
}

INLINE void rebuild_word(PRODUCT_PARAMETERS, int block, uint word, int2 first, int count,
                         packed_pair sums[PATCH_ROWS][PATCH_PAIRS]) {
    uint residues[MOST_MODULI][PARTS];
    EACH_MODULUS(i, count) {
        UNROLL for (int part = 0; part < PARTS; part++)
            residues[i][part] = ((global const Word *)sums_of(scratch, product, PARTS * i + part, block))[word];
    }
    int2 col_shifts = (int2)(row_of(b, product.right, first.y).shift, row_of(b, product.right, first.y + 1).shift);
    UNROLL_ON_GPU for (int i = 0; i < PATCH_ROWS; i++) {
        int2 shifts = row_of(a, product.left, first.x + ROW_OF(i)).shift + col_shifts;
#if PARTS == 1
        sums[i][0] = (packed_pair)((packed_real)(rebuilt(residues, count, 2 * i, 0) * power_of_two(-shifts.x)),
                                   (packed_real)(rebuilt(residues, count, 2 * i + 1, 0) * power_of_two(-shifts.y)));
#else
        _Pragma("unroll 1") for (int e = 0; e < 2; e++) {  // unrolled, it takes nearly twice the registers
            double scale = power_of_two(e ? -shifts.y : -shifts.x);
            sums[i][1] = (packed_pair)((packed_real)(rebuilt(residues, count, e, 0) * scale),
                                       (packed_real)(rebuilt(residues, count, e, 1) * scale));
            if (e == 0) sums[i][0] = sums[i][1];
        }
#endif
    }
}

// GROUPS_IN_BLOCK work-groups share a block.
//
// Adding each of many slices to C would round it as often, which single precision would show. So a slice that is
// `unfinished` leaves its sums in scratch memory, and the next, which is `continued`, adds them to its own.
KERNEL(ITEMS) void rebuild(PRODUCT_PARAMETERS, global number *data, number alpha, number beta, int continued,
                           int unfinished) {
    int block = get_group_id(0) / GROUPS_IN_BLOCK, count = summary_in(scratch)->moduli;
    Corner corner = block_corner(product.c, block);
    bool refused = verdict_on(scratch, product.c, corner) == REFUSED;
    if (refused && !continued && !unfinished) return;
    global packed_pair *totals = (global packed_pair *)(scratch + product.totals_at);
    totals += 2L * block * WORDS_IN_CHUNK * LANES;
    uint start = get_group_id(0) % GROUPS_IN_BLOCK * WORDS_IN_GROUP;
    _Pragma("unroll 1") for (uint word = start + get_local_id(0); word < start + WORDS_IN_GROUP; word += ITEMS) {
        uint e = word % WORDS_IN_CHUNK * (16 / WORDS_IN_CHUNK);
        int2 first = first_sum(corner, word / WORDS_IN_CHUNK) + (int2)(PATCH_ROW(e), PATCH_COL(e));
        if (!has_sums(product, first)) continue;
        // With a constant count, a GPU's compiler puts the weights into the instructions. So each count has a call.
        packed_pair sums[PATCH_ROWS][PATCH_PAIRS];
        if (refused)
            EACH_PAIR(pair) SUMS(pair) = 0;
        else if (PORTABLE)
            rebuild_word(a, b, scratch, product, block, word, first, count, sums);
        else if (count == FEWEST_MODULI)
            rebuild_word(a, b, scratch, product, block, word, first, FEWEST_MODULI, sums);
        else if (COUNTS > 2 && count == FEWEST_MODULI + 1)
            rebuild_word(a, b, scratch, product, block, word, first, FEWEST_MODULI + 1, sums);
        else
            rebuild_word(a, b, scratch, product, block, word, first, MOST_MODULI, sums);
        if (continued) EACH_PAIR(pair) SUMS(pair) += totals[2 * word + pair];
        if (unfinished)
            EACH_PAIR(pair) totals[2 * word + pair] = SUMS(pair);
        else
            store_patch(data, product.c, first.x, first.y, alpha, beta, sums);
    }
}

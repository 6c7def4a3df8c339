// Finds each sum of the accepted blocks from its residues, by the Chinese remainder theorem, and stores it in C.
//
// Let P be the product of the moduli, and w_i the multiple of all others that is 1 modulo moduli[i]. A sum with the
// residues r_i is then S - q P, where S = r_0 w_0 + r_1 w_1 + ... and q is the integer that is nearest to S / P.
//
// S - q P is computed exactly, in 128 bits. For q it is enough to know S / P within 0.006, from short fractions,
// because the rows were scaled so that S / P is never further than about 0.49 from an integer. A GPU is fastest at dot
// products of four bytes. So four residues at a time are multiplied by one byte of each of their weights.
//
// A complex sum x + y i has the residues u = x + j y and v = x - j y. So x stands for u / 2 + v / 2, and y for
// u / 2 j - v / 2 j, modulo moduli[i]. Each part has its own weight for each plane, which includes that factor.

// A work-item takes one word of a lane's chunk, which is 2 x 2 real sums or 1 x 2 complex ones. More would take
// so many registers that too few work-items would fit a compute unit to keep its memory busy.
#if PARTS == 1
typedef uint Word;
#else
typedef ushort Word;
#endif
#define WORDS_IN_CHUNK (4 * PARTS)
#define GROUPS_IN_BLOCK (WORDS_IN_CHUNK * LANES / ITEMS)
#define PATCH_ROWS (2 / PARTS)
#define PATCH_COLS (2 * PARTS)
#define ROW_OF(i) PATCH_ROW(2 * (i))
#define COL_OF(j) (j)
#define EACH_PAIR(pair) UNROLL for (int pair = 0; pair < 2; pair++)
#define SUMS(pair) sums[(pair) / PATCH_PAIRS][(pair) % PATCH_PAIRS]

#include "residue_blocks.cl"
#include "store.cl"

#define COUNTS (MOST_MODULI - FEWEST_MODULI + 1)

#define FOURS ((PARTS * MOST_MODULI + 3) / 4)  // of planes
#define FRACTION_BYTES 3

// For each number of moduli. A word has the same byte of four planes' weights, or of their fractions w_i / P.
constant uint weights[PARTS][COUNTS][FOURS][16] = WEIGHTS;
constant uint fractions[PARTS][COUNTS][FOURS][FRACTION_BYTES] = FRACTIONS;
constant uint negated_products[COUNTS][8] = NEGATED_PRODUCTS;  // -P modulo 2^128, in digits of 16 bits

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

// Byte `e` of each of four words.
INLINE uint bytes_at(uint a, uint b, uint c, uint d, int e) {
#if PORTABLE
    return (a >> 8 * e & 255) | (b >> 8 * e & 255) << 8 | (c >> 8 * e & 255) << 16 | d >> 8 * e << 24;
#else
    uint bytes;
    __asm__("{ .reg .b32 low, high; prmt.b32 low, %1, %2, %5; prmt.b32 high, %3, %4, %5; "
            "prmt.b32 %0, low, high, 0x5410; }" : "=r"(bytes) : "r"(a), "r"(b), "r"(c), "r"(d), "r"(0x40 + 0x11 * e));
    return bytes;
#endif
}

INLINE ulong joined(const uint digits[4]) {
    return upsample(upsample((ushort)digits[3], (ushort)digits[2]), upsample((ushort)digits[1], (ushort)digits[0]));
}

// The sum over all planes of the residue times one byte of a constant. A table's rows are `pitch` words apart.
INLINE uint weighted(const uint residues[FOURS], constant uint *bytes, int pitch) {
    uint sum = 0;
    UNROLL_ON_GPU for (int four = 0; four < FOURS; four++)
        if (bytes[four * pitch]) sum = add_byte_products(sum, residues[four], bytes[four * pitch]);
    return sum;
}

// One part of the sum whose residues are byte `e` of the words of the planes of the first `count` moduli.
INLINE double rebuilt(const uint words[4 * FOURS], int count, int e, int part) {
    uint residues[FOURS];
    UNROLL_ON_GPU for (int i = 0; i < 4 * FOURS; i += 4)
        residues[i / 4] = bytes_at(words[i], words[i + 1], words[i + 2], words[i + 3], e);
    int table = count - FEWEST_MODULI;

    uint multiple = 0;  // q, with eight bits of fraction until it is rounded
    UNROLL_ON_GPU for (int byte = 0; byte < FRACTION_BYTES; byte++)
        multiple = (multiple >> 8) + weighted(residues, fractions[part][table][0] + byte, FRACTION_BYTES);
    multiple = (multiple + 128) >> 8;

    uint digits[8];  // of 16 bits, with their carries still in them
    UNROLL_ON_GPU for (int digit = 0; digit < 8; digit++) {
        constant uint *bytes = weights[part][table][0] + 2 * digit;
        digits[digit] = weighted(residues, bytes, 16) + (weighted(residues, bytes + 1, 16) << 8);
        digits[digit] += multiple * negated_products[table][digit] + (digit ? digits[digit - 1] >> 16 : 0);
    }
    ulong low = joined(digits), high = joined(digits + 4);
    return count <= 8 ? (double)(long)low : rounded(high, low);  // with 8 moduli, P is below 2^64
}

INLINE void rebuild_word(PRODUCT_PARAMETERS, int block, uint word, int2 first, int count,
                         packed_pair sums[PATCH_ROWS][PATCH_PAIRS]) {
    uint residues[4 * FOURS];
    UNROLL_ON_GPU for (int plane = 0; plane < 4 * FOURS; plane++) {
        global const Word *words = (global const Word *)sums_of(scratch, product, plane, block);
        residues[plane] = plane < PARTS * count ? words[word] : 0;
    }
    int2 col_shifts = (int2)(row_of(b, product.right, first.y).shift, row_of(b, product.right, first.y + 1).shift);
    UNROLL_ON_GPU for (int i = 0; i < PATCH_ROWS; i++) {
        int2 shifts = row_of(a, product.left, first.x + ROW_OF(i)).shift + col_shifts;
#if PARTS == 1
        sums[i][0] = (packed_pair)((packed_real)(rebuilt(residues, count, 2 * i, 0) * power_of_two(-shifts.x)),
                                   (packed_real)(rebuilt(residues, count, 2 * i + 1, 0) * power_of_two(-shifts.y)));
#else
        _Pragma("unroll 1") for (int e = 0; e < 2; e++) {  // unrolled, it takes twice the registers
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
    uint word = get_group_id(0) % GROUPS_IN_BLOCK * ITEMS + get_local_id(0);
    uint e = word % WORDS_IN_CHUNK * (16 / WORDS_IN_CHUNK);
    int2 first = first_sum(corner, word / WORDS_IN_CHUNK) + (int2)(PATCH_ROW(e), PATCH_COL(e));
    bool refused = verdict_on(scratch, product.c, corner) == REFUSED;
    if (!has_sums(product, first) || (refused && !continued && !unfinished)) return;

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

    global packed_pair *totals = (global packed_pair *)(scratch + product.totals_at);
    totals += 2 * ((long)get_group_id(0) * ITEMS + get_local_id(0));
    if (continued) EACH_PAIR(pair) SUMS(pair) += totals[pair];
    if (unfinished)
        EACH_PAIR(pair) totals[pair] = SUMS(pair);
    else
        store_patch(data, product.c, first.x, first.y, alpha, beta, sums);
}

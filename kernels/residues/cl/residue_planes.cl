// Scales and rounds a factor to integers, and writes its planes of residues and of magnitudes.
// A work-item takes 16 terms of one row, and writes one chunk of each plane.

#include "residue_factor.cl"

// Dividing 64-bit integers is slow, so residues are found from bytes. Adding 2^63 makes an integer unsigned, with the
// bytes b0 to b7. It then has the same residue as the small sum b0 w0 + ... + b7 w7, where the weight wi is the residue
// of 256^i. Adding the residue of -2^63, from `offset_residues`, takes the offset away again.
// The tables for an imaginary part are multiplied by j.
constant uint low_byte_weights[PARTS][MOST_MODULI] = LOW_BYTE_WEIGHTS;
constant uint high_byte_weights[PARTS][MOST_MODULI] = HIGH_BYTE_WEIGHTS;
constant uint offset_residues[PARTS][MOST_MODULI] = OFFSET_RESIDUES;

// sum + the dot product of the four bytes of `a` with those of `b`.
INLINE uint add_byte_products(uint sum, uint a, uint b) {
#if PORTABLE
    UNROLL for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 255) * (b >> bit & 255);
#else
    __asm__("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#endif
    return sum;
}

// That small sum, for modulus number `which`. It is less than 2048 times the modulus.
INLINE uint small_sum(ulong offset_integer, int part, int which) {
    uint sum = add_byte_products(offset_residues[part][which], (uint)offset_integer, low_byte_weights[part][which]);
    return add_byte_products(sum, (uint)(offset_integer >> 32), high_byte_weights[part][which]);
}

// Puts the residues of a chunk's term number `e` into that chunk in each plane of a modulus.
INLINE void add_residues(uint words[PARTS][4], int e, const ulong offset_integers[PARTS], int which) {
    uint a = small_sum(offset_integers[0], 0, which), modulus = moduli[which];
#if PARTS == 1
    uint sums[] = {a};
#else
    uint jb = small_sum(offset_integers[1], 1, which), sums[] = {a + jb, a + 2048 * modulus - jb};
#endif
    UNROLL for (int part = 0; part < PARTS; part++)
        words[part][e / 4] += residue(sums[part], modulus, reciprocals[which]) << e % 4 * 8;
}

INLINE global uint4 *chunk_in(global uchar *buffer, Factor factor, int plane, uint row, uint along, uint chunk) {
    global uchar *square = squares_of(buffer, factor, plane, row) + along * SQUARE_BYTES;
    return (global uint4 *)square + place_in_square(row, chunk);
}

// A chunk takes every CHUNKS-th term of a square. Any order gives the same sums, if both factors use it.
INLINE void read_chunk(number terms[16], global const number *data, View view, bool plain, int row, int first) {
    UNROLL_ON_GPU for (int e = 0; e < 16; e++) terms[e] = read_either(data, view, plain, row, first + e * CHUNKS);
}

KERNEL(ITEMS) void write_planes(global const number *data, View view, global uchar *buffer, Factor factor) {
    // Neighbouring work-items take the chunks of one row, or if the factor lies by columns, the same chunk of 16 rows
    // and then the next chunk. Both their loads and their stores then use whole 32-byte sectors of memory.
    uint groups_in_square = SQUARE * CHUNKS / ITEMS, square = get_group_id(0) / groups_in_square;
    uint place = get_group_id(0) % groups_in_square * ITEMS + get_local_id(0);
    uint row = view.row_major ? place / CHUNKS : place / (16 * CHUNKS) * 16 + place % 16;
    uint chunk = (view.row_major ? place : place / 16) % CHUNKS, along = square % count_squares(factor, 0);
    row += square / count_squares(factor, 0) * SQUARE;
    if (row >= factor.extent) return;  // such rows only reach sums that nothing reads
    Row measured = rows_of(buffer, factor)[row];

    number terms[16];
    int left = factor.first + along * SQUARE;
    if (is_plain(view, row, left, 1, SQUARE))
        read_chunk(terms, data, view, true, row, left + chunk);
    else
        read_chunk(terms, data, view, false, row, left + chunk);

    ulong integers[16][PARTS];
    UNROLL for (int part = 0; part < PARTS; part++) {
        uint magnitudes[4] = {0, 0, 0, 0};
        UNROLL for (int e = 0; e < 16; e++) {
            double term = part_of(terms[e], part);
            integers[e][part] = (ulong)convert_long_rte(term * power_of_two(measured.shift)) ^ 1UL << 63;
            magnitudes[e / 4] += (uint)fmin(fabs(term) * power_of_two(measured.magnitude_shift), 255) << e % 4 * 8;
        }
        if (along % factor.guard_stride == 0) {
            uint guarded = along / factor.guard_stride * PARTS + part;
            *chunk_in(buffer, factor, MAGNITUDES, row, guarded, chunk) = as_chunk(magnitudes);
            if (PARTS == 2 && factor.magnitude_planes == 2)
                *chunk_in(buffer, factor, MAGNITUDES + 1, row, guarded ^ 1, chunk) = as_chunk(magnitudes);
        }
    }

    UNROLL_ON_GPU for (int which = 0; which < MOST_MODULI; which++) {
        uint words[PARTS][4] = {{0}};
        UNROLL for (int e = 0; e < 16; e++) add_residues(words, e, integers[e], which);
        UNROLL for (int part = 0; part < PARTS; part++)
            *chunk_in(buffer, factor, PARTS * which + part, row, along, chunk) = as_chunk(words[part]);
    }
}

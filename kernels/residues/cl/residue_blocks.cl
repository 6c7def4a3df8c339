// The sizes of a product by residues, and how its sums lie in scratch memory.
//
// The int8 multiply leaves one byte for each sum and plane. A lane's 16 bytes are one chunk, and neighbouring lanes
// store and load neighbouring chunks.

#include "int8_blocks.cl"
#include "residue_factor.cl"
#include "verdicts.cl"

// The sizes and places of one product. kernels/residues/family.py fills them in.
typedef struct {
    Factor left, right;
    View c;
    long accepted_at, totals_at, sums_at;  // in scratch memory
    int blocks;
} Product;

// Every kernel of a product starts with these.
#define PRODUCT_PARAMETERS global const uchar *a, global const uchar *b, global uchar *scratch, Product product

// The numbers of the blocks that the guard has accepted.
INLINE global int *accepted_in(global uchar *scratch, Product product) {
    return (global int *)(scratch + product.accepted_at);
}

INLINE int verdict_on(global const uchar *scratch, View c, Corner corner) {
    return is_inside(c, corner) ? *verdict_at(scratch, c, corner.top, corner.left) : REFUSED;
}

INLINE bool has_sums(Product product, int2 first) {
    return first.x < product.left.extent && first.y < product.right.extent;
}

// For a row beyond the factor's edge, this gives the last row. Sums beyond an edge are never stored.
INLINE Row row_of(global const uchar *buffer, Factor factor, int row) {
    return rows_of(buffer, factor)[smaller(row, factor.extent - 1)];
}

// A block's sums in one plane, as a chunk for each lane. The sums of magnitudes share their memory with the first
// planes, since the guard has read them before those are multiplied.
INLINE global uint4 *sums_of(global uchar *scratch, Product product, int plane, int block) {
    long number = (long)(holds_magnitudes(plane) ? plane % PARTS : plane) * product.blocks + block;
    return (global uint4 *)(scratch + product.sums_at) + number * LANES;
}

// A sum of magnitudes is stored as a tiny float, with five bits of exponent and three of fraction. The other bits are
// cut off, so it is still a lower bound. The byte 0 stands for zero.
#define FLOAT_BYTE_OFFSET (126 << 3)

INLINE uint byte_of_magnitude(uint sum) {
    return sum ? (as_uint(convert_float_rtz(sum)) >> 20) - FLOAT_BYTE_OFFSET : 0;
}

INLINE float magnitude_of_byte(uint byte) { return byte ? as_float((byte + FLOAT_BYTE_OFFSET) << 20) : 0; }

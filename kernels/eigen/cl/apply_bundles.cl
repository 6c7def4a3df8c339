// Multiplies C by all the bundles that bundles.cl describes, on NVIDIA's matrix units.
//
// Each warp takes a strip of C's columns, and goes down it once for each layer. It holds the two blocks of rows that a
// brick changes in its registers, transposed. A piece of them is then the sums of one matrix instruction, and just as
// it lies the left operand of two others. So only the bundles pass through local memory, in a ring of STAGES.

#include "bundles.cl"

INLINE uint own_lane(void) { return (uint)get_local_id(0) % 32; }

#if PORTABLE
#include "portable.cl"
#else
#include "ptx.cl"
#endif

#define STRIP (16 / PARTS)  // columns
#define BLOCK (BAND / 8)    // pieces
#define EACH(i, count) UNROLL_ON_GPU for (int i = 0; i < (count); i++)
#define IS_INSIDE(down, across) ((down) < c.rows - row && col + (across) < c.cols)

// The empty instruction hides the pointer from the compiler, which would otherwise keep one in registers for each row.
#if PORTABLE
#define TO_NEXT_PIECE(pointer) pointer += 8 * c.row_stride
#else
#define TO_NEXT_PIECE(pointer) __asm__ volatile("" : "=l"(pointer) : "0"(pointer + 8 * c.row_stride))
#endif

// Lane 4 g + t has rows 2 t and 2 t + 1 of a piece, as x and y. `upper` is of the strip's column g, and `lower` of
// column g + 8. If they are complex, those two are the real and the imaginary part of column g instead.
typedef struct {
    double2 upper, lower;
} Piece;

// Zeros beyond the edges. `row` and `col` are the lane's first. The elements of a row lie side by side.
INLINE void load_block(Piece *pieces, global const number *data, View c, int row, int col) {
    global const number *next = data + c.offset + row * c.row_stride + col;
    EACH(p, BLOCK) {
        number x[2][2 / PARTS];
        EACH(i, 2) EACH(j, 2 / PARTS) x[i][j] = IS_INSIDE(8 * p + i, 8 * j) ? next[i * c.row_stride + 8 * j] : 0;
#if PARTS == 1
        pieces[p] = (Piece){{x[0][0], x[1][0]}, {x[0][1], x[1][1]}};
#else
        pieces[p] = (Piece){{x[0][0].x, x[1][0].x}, {x[0][0].y, x[1][0].y}};
#endif
        TO_NEXT_PIECE(next);
    }
}

INLINE void store_block(const Piece *pieces, global number *data, View c, int row, int col) {
    global number *next = data + c.offset + row * c.row_stride + col;
    EACH(p, BLOCK) {
        double2 upper = pieces[p].upper, lower = pieces[p].lower;
#if PARTS == 1
        number x[2][2] = {{upper.x, lower.x}, {upper.y, lower.y}};
#else
        number x[2][1] = {{{upper.x, lower.x}}, {{upper.y, lower.y}}};
#endif
        EACH(i, 2) EACH(j, 2 / PARTS) if (IS_INSIDE(8 * p + i, 8 * j)) next[i * c.row_stride + 8 * j] = x[i][j];
        TO_NEXT_PIECE(next);
    }
}

// Has the cache fetch a block of the strip, since the registers have no room for it yet.
INLINE void announce_block(global const number *data, View c, int top, int left) {
#if !PORTABLE
    int row = top + own_lane() / 4, col = left + own_lane() % 4 * (STRIP / 4);
    global const number *next = data + c.offset + row * c.row_stride + col;
    EACH(p, BLOCK) {
        __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p prefetch.global.L2 [%0]; }"
                         : : "l"(next), "r"((int)IS_INSIDE(8 * p, 0)));
        TO_NEXT_PIECE(next);
    }
#endif
}

// Adds the product of `left` and one part of a bundle's piece: the terms in x to `even`, and those in y to `odd`.
// A PORTABLE lane cannot read the others' registers, so they show each other their operands in `shown`.
INLINE void add_part(Piece *even, Piece *odd, Piece left, local const double2 *right, local Piece *shown) {
    double2 a[2][LEFT_LANES];
    double b[2][RIGHT_LANES];
#if PORTABLE
    barrier(CLK_LOCAL_MEM_FENCE);
    shown[own_lane()] = left;
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    EACH(held, LEFT_LANES) {
        Piece piece = PORTABLE ? shown[left_lane(held)] : left;
        a[0][held] = (double2)(piece.upper.x, piece.lower.x);
        a[1][held] = (double2)(piece.upper.y, piece.lower.y);
    }
    EACH(held, RIGHT_LANES) {
        double2 pair = right[right_lane(held)];
        b[0][held] = pair.x;
        b[1][held] = pair.y;
    }
    multiply_fragments(&even->upper, &even->lower, a[0], b[0]);
    multiply_fragments(&odd->upper, &odd->lower, a[1], b[1]);
}

INLINE void add_piece(Piece *even, Piece *odd, Piece left, local const double2 right[PARTS][32], local Piece *shown) {
    add_part(even, odd, left, right[0], shown);
    Piece times_i = {-left.lower, left.upper};
    if (PARTS == 2) add_part(even, odd, times_i, right[PARTS - 1], shown);
}

// C += U (V^H C). The first product has two sums, so that an instruction need not wait for the one before.
INLINE void apply_bundle(Piece *pieces, local const Bundle *bundle, local Piece *shown) {
    Piece even = {0, 0}, odd = {0, 0};
    EACH(p, PIECES) add_piece(&even, &odd, pieces[p], bundle->v[p], shown);
    Piece projection = {even.upper + odd.upper, even.lower + odd.lower};
    EACH(p, PIECES) add_piece(pieces + p, pieces + p, projection, bundle->u[p], shown);
}

// Starts to copy bundle `next` into its stage, if there are so many.
INLINE void fetch(local Bundle *stages, global const Bundle *bundles, int next, int count) {
    const int pairs = sizeof(Bundle) / sizeof(double2);
    local double2 *to = (local double2 *)(stages + (uint)next % STAGES) + get_local_id(0);
    global const double2 *from = (global const double2 *)(bundles + next) + get_local_id(0);
    UNROLL for (int i = 0; i < pairs; i += ITEMS) {
        if (i + ITEMS <= pairs || i + get_local_id(0) < pairs) copy_16_bytes(to + i, from + i, next < count);
    }
    close_batch_of_copies();
}

// C has the rows that the reflectors in `h` change.
KERNEL(ITEMS) void apply_bundles(View h, global const Bundle *bundles, global number *data, View c) {
    local Bundle stages[STAGES];
    local Piece shown[PORTABLE ? ITEMS : 1];
    int warp = get_local_id(0) / 32, left = (get_group_id(0) * (ITEMS / 32) + warp) * STRIP, col = left + own_lane() / 4;
    int count = bundles_before(h, -1), done = 0;
    for (int next = 0; next < STAGES - 1; next++) fetch(stages, bundles, next, count);

    for (int layer = layers_of(h) - 1; layer >= 0; layer--) {
        Piece pieces[2 * BLOCK];
        int row = layer * BAND + own_lane() % 4 * 2;
        load_block(pieces, data, c, row, col);
        _Pragma("unroll 1") for (int block = layer; block < blocks_of(h); block++, row += BAND) {
            load_block(pieces + BLOCK, data, c, row + BAND, col);
            announce_block(data, c, (block + 2) * BAND, left);
            EACH(i, BUNDLES) {
                WAIT_FOR_ALL_BATCHES_BUT(STAGES - 2);
                barrier(CLK_LOCAL_MEM_FENCE);
                fetch(stages, bundles, done + i + STAGES - 1, count);
                apply_bundle(pieces + BUNDLES - 1 - i, stages + i % STAGES, shown + (PORTABLE ? 32 * warp : 0));
            }
            done += BUNDLES;
            store_block(pieces, data, c, row, col);
            EACH(p, BLOCK) pieces[p] = pieces[BLOCK + p];
        }
    }
    WAIT_FOR_ALL_BATCHES_BUT(0);
}

// How the reflectors that chase.cl left are laid out for NVIDIA's matrix units.
//
// A *bundle* is the product I + U V^H of one hop's reflectors in 8 sweeps. Each starts a row below the one before, so
// V and U have BAND + 8 rows, in pieces of 8. A *brick* is the bundles of one hop in BAND sweeps, and a *layer* is the
// bricks of all hops in those sweeps. They are stored as they are applied: the last layer first, each from its first
// hop on, and in each brick the last bundle first.

#include "view.cl"

#define PIECES (BAND / 8 + 1)
#define BUNDLES (BAND / 8)  // in a brick

// A piece is the right operand of two matrix instructions, for which each of the 32 lanes of a warp reads a pair.
// It is stored by columns in conj(V), and by rows in U. Real and imaginary parts have pieces of their own.
typedef struct {
    double2 v[PIECES][PARTS][32], u[PIECES][PARTS][32];
} Bundle;

// Of a matrix of reflectors. Its first column belongs to a row that nothing changes.
INLINE int layers_of(View h) { return ceil_div(h.rows, BAND); }
INLINE int blocks_of(View h) { return ceil_div(h.cols - 1, BAND); }

// Layer l has a brick for each block of BAND rows from block l on.
INLINE long bundles_before(View h, int layer) {
    long later = layers_of(h) - 1 - layer;
    return (later * (blocks_of(h) - layer) - later * (later + 1) / 2) * BUNDLES;
}

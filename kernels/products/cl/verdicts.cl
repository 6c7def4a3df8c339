// What the guard has found, at the start of scratch memory. A `Summary` is followed by a byte for each block of C, its
// verdict: the number of moduli that the block needs, or REFUSED.
//
// A block is BLOCK_ROWS x BLOCK_COLS elements. That is a whole number of the native kernels' tiles, so each tile has
// one verdict.

#include "view.cl"

#define REFUSED 0

typedef struct {
    int on_all;  // the verdict on all blocks at once. If it is REFUSED, each is judged alone.
    int accepted, refused;  // numbers of blocks
    int moduli;             // the most that an accepted one needs
} Summary;

INLINE global Summary *summary_in(global const uchar *scratch) { return (global Summary *)scratch; }

INLINE global uchar *verdict_at(global const uchar *scratch, View c, int top, int left) {
    long number = (long)(top / BLOCK_ROWS) * ceil_div(c.cols, BLOCK_COLS) + left / BLOCK_COLS;
    return (global uchar *)scratch + sizeof(Summary) + number;
}

// Sums whose error does not grow with their length.
//
// Many like terms round the same way each time, so a plain float32 sum of a million is wrong in its third digit.
// Terms are therefore summed in runs, and each run is banked in a total.

#include "numbers.cl"

#define RUN 512  // terms; their own rounding errors stay below 1e-5 in float32

// Float64 has digits to spare, so its products keep their registers.
#define PRODUCTS_BANK (sizeof(real) == 4)

// Moves `run` into `total`. What rounding drops stays in `run`, and so opens the next run.
// An infinite total drops nothing. A macro, because `type` may be any real or vector of reals.
#define BANK(type, total, run)                               \
    do {                                                     \
        type before = (total), after = before + (run);       \
        type dropped = (run) - (after - before);             \
        (run) = isfinite(dropped) ? dropped : (type)0;       \
        (total) = after;                                     \
    } while (0)

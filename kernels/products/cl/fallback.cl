// In a product by residues, the native kernels run last and compute the blocks that the guard has refused. They are
// then built with BEHIND_RESIDUES, and their work-groups return at once if no refused block needs them.

#include "view.cl"

#if BEHIND_RESIDUES
#include "verdicts.cl"
#define FALLBACK_PARAMETERS , global const uchar *scratch
#define WENT_BY_RESIDUES(c, tile) (*verdict_at(scratch, c, tile.top, tile.left) != REFUSED)
#define ALL_WENT_BY_RESIDUES() (summary_in(scratch)->refused == 0)
#else
#define FALLBACK_PARAMETERS
#define WENT_BY_RESIDUES(c, tile) false
#define ALL_WENT_BY_RESIDUES() false
#endif

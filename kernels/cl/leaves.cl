// The parameters of both kernels for leaves. If PACKS, a solve also packs its rows, for the products that follow it.

#include "view.cl"

#define LEAF_OPERANDS global const number *data_a, View a, global number *data_b, View b, number alpha

#if PACKS
#include "layout.cl"
#define LEAF_PARAMETERS LEAF_OPERANDS, global packed_real *packed, long offset, int pitch
#else
#define LEAF_PARAMETERS LEAF_OPERANDS
#endif

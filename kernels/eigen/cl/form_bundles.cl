// Works out the bundles that bundles.cl describes.

#include "bundles.cl"

#define ROWS (8 * PIECES)
#define EACH_OWN(i, count) for (int i = get_local_id(0); i < (count); i += ITEMS)

INLINE void put(global double2 pieces[PIECES][PARTS][32], int piece, int place, number x) {
    ((global double *)pieces[piece][0])[place] = real_part(x);
    if (PARTS == 2) ((global double *)pieces[piece][PARTS - 1])[place] = imaginary_part(x);
}

// Work-group (hop, eight sweeps) makes one. Reflectors beyond the edges of `h` are zeros.
KERNEL(ITEMS) void form_bundles(global const number *data, View h, global Bundle *bundles) {
    local number v[8][ROWS + 1], taus[8], products[8][8];
    int hop = get_group_id(0), first_sweep = get_group_id(1) * 8, layer = first_sweep / BAND;
    int top = first_sweep + 1 + hop * BAND;
    if (layer + hop >= blocks_of(h)) return;
    global Bundle *bundle = bundles + bundles_before(h, layer) + (hop + 1) * BUNDLES - 1 - get_group_id(1) % BUNDLES;

    EACH_OWN(i, ROWS) UNROLL for (int k = 0; k < 8; k++) {
        bool exists = k <= i && i < k + BAND && first_sweep + k < h.rows && top + i < h.cols;
        number element = exists ? data[position(h, first_sweep + k, top + i)] : 0;
        if (i == k) taus[k] = element;
        v[k][i] = i == k ? from_real(exists) : element;
    }
    AWAIT_GROUP();
    EACH_OWN(pair, 8 * 8) {
        number sums[4] = {0, 0, 0, 0};
        UNROLL for (int i = 0; i < ROWS; i++) {
            sums[i % 4] = add_product(sums[i % 4], conjugate(v[pair / 8][i]), v[pair % 8][i]);
        }
        products[pair / 8][pair % 8] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    AWAIT_GROUP();

    // (I + U V^H) (I - tau v v^H) gives U the column -tau (v + U V^H v).
    EACH_OWN(i, ROWS) {
        number u[8];
        UNROLL for (int k = 0; k < 8; k++) {
            number sum = v[k][i];
            UNROLL for (int j = 0; j < k; j++) sum = add_product(sum, u[j], products[j][k]);
            u[k] = add_product(0, -taus[k], sum);
            put(bundle->v, i / 8, k * 8 + i % 8, conjugate(v[k][i]));
            put(bundle->u, i / 8, i % 8 * 8 + k, u[k]);
        }
    }
}

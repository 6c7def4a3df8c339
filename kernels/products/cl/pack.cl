// Copies a factor into the packed form of packed.cl, and pads it with zeros to whole panels and steps along k.
//
// This is the only kernel of a packed product that deals with strides, conjugates, mirrored triangles and complex
// factors. A work-group packs PACK_DEPTH terms of one panel, and neighbouring work-items write neighbouring pairs.

#include "fallback.cl"
#include "layout.cl"

// What to pack, and where. multiply.py fills it in.
typedef struct {
    long offset;
    int pitch;
    int first, terms;  // the first is a multiple of PACK_DEPTH
} Packing;

INLINE real real_entry(global const number *data, View view, bool plain, bool expand, uint row, uint k) {
    return real_of(read_either(data, view, plain, expand ? row / PARTS : row, k / PARTS), expand, row, k);
}

INLINE packed_pair real_pair(global const number *data, View view, bool plain, bool expand, int row, int k) {
    return (packed_pair)(real_entry(data, view, plain, expand, row, k),
                         real_entry(data, view, plain, expand, row + PAIR_GAP, k));
}

INLINE void pack(global const number *data, View view, global packed_real *packed, Packing packing, int width,
                 bool expand) {
    int depth = ceil_div(packing.terms * PARTS, DEPTH_STEP) * DEPTH_STEP, rows = expand ? width / PARTS : width;
    int chunks = ceil_div(depth, PACK_DEPTH), panels = ceil_div(view.rows, rows);
    // Consecutive groups read neighbouring memory.
    int group = get_group_id(0);
    int panel = view.row_major ? group / chunks : group % panels;
    int done = (view.row_major ? group % chunks : group / panels) * PACK_DEPTH, start = packing.first * PARTS + done;
    int top = panel * rows, left = start / PARTS;
    packed += packing.offset + ((long)panel * packing.pitch + done) * width;
    global packed_pair *pairs = (global packed_pair *)packed;

    // A part that lies wholly in the triangle that is not stored is read from its mirror image.
    if (view.structure != GENERAL && is_plain(mirrored(view), top, left, rows, PACK_DEPTH / PARTS)) {
        if (view.structure == TRIANGULAR) return;  // no product reads the absent triangle
        view = mirrored(view);
    }
    if (is_plain(view, top, left, rows, PACK_DEPTH / PARTS)) {
#if ITEMS == 1  // the same order as below, but without the divisions of `pair_source`
        for (int k = 0; k < PACK_DEPTH; k++)
            UNROLL for (int row = 0; row < width; row += 2)
                *pairs++ = real_pair(data, view, true, expand, panel * width + row, start + k);
#else
        UNROLL for (int first = 0; first < width / 2 * PACK_DEPTH; first += ITEMS) {
            int pair = first + get_local_id(0);
            int2 from = pair_source(pair, width);
            pairs[pair] = real_pair(data, view, true, expand, panel * width + from.x, start + from.y);
        }
#endif
        return;
    }
    for (int pair = get_local_id(0); pair < width / 2 * smaller(PACK_DEPTH, depth - done); pair += ITEMS) {
        int2 from = pair_source(pair, width);
        pairs[pair] = real_pair(data, view, false, expand, panel * width + from.x, start + from.y);
    }
}

KERNEL(ITEMS) void pack_left(global const number *data, View view, global packed_real *packed,
                             Packing packing FALLBACK_PARAMETERS) {
    if (!ALL_WENT_BY_RESIDUES()) pack(data, view, packed, packing, LEFT_PANEL, false);
}

KERNEL(ITEMS) void pack_right(global const number *data, View view, global packed_real *packed,
                              Packing packing FALLBACK_PARAMETERS) {
    if (!ALL_WENT_BY_RESIDUES()) pack(data, view, packed, packing, RIGHT_PANEL, true);
}

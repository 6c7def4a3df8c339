// The chase in one launch, for NVIDIA's GPUs. A work-group makes a whole sweep, two hops behind the one before.
//
// The sweeps are handed out in order, by a counter. So a group only ever waits for one that is already running, and it
// does not matter how many run at once.

#include "arrivals.cl"
#include "chase.cl"

// `counters` are zeros, SPACING apart: the sweeps that have begun, and then for each sweep the hops that it has made.
KERNEL(ITEMS) void chase_sweeps(CHASE_PARAMETERS, global uint *counters) {
    local Shared shared;
    local int taken;
    while (true) {
        if (get_local_id(0) == 0) taken = atomic_inc(counters);
        barrier(CLK_LOCAL_MEM_FENCE);
        int s = taken;
        if (s >= h.rows) return;
        global uint *ahead = counters + s * SPACING, *own = ahead + SPACING;
        for (int hop = 0; hop < hops_of(band, s); hop++) {
            // Not the work-item that posts, so that their two delays overlap.
            if (s > 0 && get_local_id(0) == ITEMS - 1) await_count(ahead, smaller(hop + 2, hops_of(band, s - 1)));
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
            make_hop(CHASE_ARGUMENTS, s, hop, &shared);
            if (get_local_id(0) == 0) post_count(own, hop + 1);
        }
    }
}

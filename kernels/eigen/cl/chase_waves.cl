// The chase on any device. Work-groups cannot wait for each other, so each wave takes a launch.

#include "chase.cl"

// The waves from `first_wave` up to `end_wave`. Only a lone work-group may make more than one.
KERNEL(ITEMS) void chase_waves(CHASE_PARAMETERS, int first_wave, int end_wave) {
    local Shared shared;
    for (int wave = first_wave; wave < end_wave; wave++) {
        int s = smaller(wave / 2, h.rows - 1) - get_group_id(0);
        for (; s >= 0 && wave - 2 * s < hops_of(band, s); s -= get_num_groups(0)) {
            make_hop(CHASE_ARGUMENTS, s, wave - 2 * s, &shared);
        }
    }
}

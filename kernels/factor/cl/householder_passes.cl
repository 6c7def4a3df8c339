// Householder's leaf for any device. No work-group waits for another, so several groups need a launch for each pass.
// A lone group needs one in all.

#include "householder.cl"

KERNEL(ITEMS) void passes(LEAF_PARAMETERS, int first, int end) {
    local Shared shared __attribute__((aligned(16)));
    passes_in_memory(LEAF_ARGUMENTS, first, end, get_group_id(0), 1, &shared);
}

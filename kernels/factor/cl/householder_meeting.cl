// Householder's leaf in one launch, for NVIDIA's GPUs. Each work-group holds its rows in registers, and waits for the
// notes of the others once in each pass. If a meeting fails, the last group to leave makes all groups' passes alone.

#include "householder.cl"

// `mail` is all zeros before and after. `share` is BATCH, and a wait reads at most `patience` times.
KERNEL(ITEMS) void meeting(LEAF_PARAMETERS, Mail mail, int patience) {
    local Shared shared __attribute__((aligned(16)));
    local uint absences, agreed, earlier;
    int item = get_local_id(0), group = get_group_id(0), top = group * BATCH + TEAM * RUN_ROWS;
    Run x;
    load_run(x, data, v, top, v.rows);
    patience = patience_at_start(mail, patience);
    if (item == 0) absences = 0;

    for (int k = -1; k < v.cols; k++) pass(LEAF_ARGUMENTS, k, group, x, true, mail, &patience, &shared);

    if (!patience) atomic_inc(&absences);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) agreed = is_unanimous(mail, !absences, patience);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    clear_notes(mail, group);
    if (agreed) store_run(x, data, v, top, v.rows, 0);

    bool is_last = leaves_last(mail, &earlier);
    if (is_last) clear_notes(mail, PIVOT_ROW);
    passes_in_memory(LEAF_ARGUMENTS, -1, is_last && !agreed ? v.cols : -1, 0, groups, &shared);
}

// Lets a work-group go on with the results of others: as the last of them to finish, or by waiting for one.
//
// OpenCL 1.2 does not promise that a group ever sees what another one wrote in the same launch. NVIDIA's instructions
// do. The PORTABLE form stands in for them in tests, on CPUs whose atomic operations order all memory.

#include "numbers.cl"

// Adds one to the counter, but sets it to zero in place of `count`. Returns what it was.
INLINE uint count_round(global uint *counter, uint count) {
    uint before;
#if PORTABLE
    before = atomic_inc(counter);
    if (before == count - 1) atomic_xchg(counter, 0);
#else
    __asm__ volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before) : "l"(counter), "r"(count - 1) : "memory");
#endif
    return before;
}

// Whether this group is the last of `count` to get here. If so, it can read all that the others wrote before they did.
// The counter must be zero before the first arrives, and is zero again after the last.
INLINE bool arrives_last(global uint *counter, uint count, local uint *earlier) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) *earlier = count_round(counter, count);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *earlier == count - 1;
}

// After a barrier, this hands all that the group has written to those that wait for `count`.
INLINE void post_count(global uint *counter, uint count) {
#if PORTABLE
    atomic_xchg(counter, count);
#else
    __asm__ volatile("st.release.gpu.global.u32 [%0], %1;" : : "l"(counter), "r"(count) : "memory");
#endif
}

// It has no bound, so the group that is to post must already be running. A barrier must follow.
INLINE void await_count(global uint *counter, uint count) {
    uint seen;
    do {
#if PORTABLE
        seen = atomic_or(counter, 0);
#else
        __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
#endif
    } while (seen < count);
}

// The NVIDIA instructions that the tensor family needs, which OpenCL C has no words for.

#define SHARED(pointer) ((uint)(size_t)(pointer))
#define UNROLL_ON_GPU UNROLL

// The lanes whose operands a work-item loads for `multiply_fragments`: only its own.
#define LEFT_LANES 1
#define RIGHT_LANES 1
INLINE uint left_lane(uint held) { return own_lane(); }
INLINE uint right_lane(uint held) { return own_lane(); }

// A warp's 16 x 8 sums += (16 x 4) (4 x 8). Lane 4 g + t gives a[g][t], a[g + 8][t] and b[t][g],
// and holds columns 2 t and 2 t + 1 of row g in `upper` and of row g + 8 in `lower`.
INLINE void multiply_fragments(double2 *upper, double2 *lower, const double2 a[LEFT_LANES],
                               const double b[RIGHT_LANES]) {
    double s0 = upper->x, s1 = upper->y, s2 = lower->x, s3 = lower->y;
#if HOPPER
    __asm__("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(s0), "+d"(s1), "+d"(s2), "+d"(s3) : "d"(a->x), "d"(a->y), "d"(*b));
#else
    __asm__("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(s0), "+d"(s1) : "d"(a->x), "d"(*b));
    __asm__("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(s2), "+d"(s3) : "d"(a->y), "d"(*b));
#endif
    *upper = (double2)(s0, s1);
    *lower = (double2)(s2, s3);
}

INLINE bool in_all_lanes(bool holds) {
    uint all;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.all.pred p, p, -1; selp.u32 %0, 1, 0, p; }"
                     : "=r"(all) : "r"((int)holds));
    return all;
}

// Copies that go on in the background. What is not `present` is not read, and arrives as zeros.
INLINE void copy_element(local number *to, global const number *from, bool present) {
    __asm__ volatile("{ .reg .pred p; setp.eq.u32 p, %3, 0; cp.async.ca.shared.global [%0], [%1], %2, p; }"
                     :: "r"(SHARED(to)), "l"(from), "n"((int)sizeof(number)), "r"((int)present) : "memory");
}

INLINE void copy_16_bytes(local void *to, global const void *from, bool present) {
    __asm__ volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
                     :: "r"(SHARED(to)), "l"(from), "r"((int)present) : "memory");
}

INLINE void close_batch_of_copies(void) { __asm__ volatile("cp.async.commit_group;" ::: "memory"); }

#define WAIT_FOR_ALL_BATCHES_BUT(newest) __asm__ volatile("cp.async.wait_group %0;" :: "n"(newest) : "memory")

#if HOPPER

// A gate (an mbarrier) opens each time its arrivals, and the bytes that they announced, are all in.
INLINE void open_after(local ulong *gate, uint arrivals) {
    __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(SHARED(gate)), "r"(arrivals) : "memory");
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void arrive(local ulong *gate) {
    __asm__ volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(SHARED(gate)) : "memory");
}

INLINE void arrive_announcing(local ulong *gate, uint bytes) {
    __asm__ volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(SHARED(gate)), "r"(bytes) : "memory");
}

// Waits for the opening numbered `round`, counted from 0.
INLINE void wait_at(local ulong *gate, uint round) {
    uint open;
    do {
        __asm__ volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(open) : "r"(SHARED(gate)), "r"(round & 1) : "memory");
    } while (!open);
}

INLINE void copy_in_bulk(local double2 *to, global const double2 *from, uint bytes, local ulong *gate) {
    __asm__ volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(SHARED(to)), "l"(from), "r"(bytes), "r"(SHARED(gate)) : "memory");
}

INLINE void join_warp(void) { __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

#endif

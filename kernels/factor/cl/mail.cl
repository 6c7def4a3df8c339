// How the work-groups of one launch meet, on NVIDIA's GPUs.
//
// That needs all groups to run at once, which nothing promises. So every wait is bounded, and a kernel overwrites its
// input only after a vote that every meeting took place. Otherwise the last group to leave does all the work alone.
//
// A word of mail has 32 bits of data and the number of its column. It is stored and loaded whole, so it needs no fence.
// Odd and even columns have their own words, since a group is never more than one column ahead of another.

#include "arrivals.cl"

#define COUNTER_WORDS 16  // at the start of the mail
#define GIVEN_UP 0x80000000u

typedef volatile global ulong *Mail;

// The top 16 bits are left for the sender's use.
INLINE ulong stamped(uint bits, int k) { return (ulong)(k + 1) << 32 | bits; }
INLINE bool is_for(ulong word, int k) { return (ushort)(word >> 32) == k + 1; }

INLINE volatile global uint *votes_in(Mail mail) { return (volatile global uint *)mail; }

// A group that starts after another has given up need not wait at all.
INLINE int patience_at_start(Mail mail, int patience) { return *votes_in(mail) & GIVEN_UP ? 0 : patience; }

// Whether all groups attended all meetings. They all get the same answer, since nobody can give up on a full count.
INLINE bool is_unanimous(Mail mail, bool attended, int patience) {
    volatile global uint *votes = votes_in(mail);
    if (!attended) {
        atomic_or(votes, GIVEN_UP);
        return false;
    }
    uint seen = atomic_inc(votes) + 1, all = get_num_groups(0);
    for (int tries = 0; seen < all && tries < patience; tries++) seen = *votes;
    while (seen < all) {  // it goes round again only if another vote has come in
        uint found = atomic_cmpxchg(votes, seen, seen | GIVEN_UP);
        seen = found == seen ? GIVEN_UP : found;
    }
    return seen == all;
}

// The last group to leave clears the votes.
INLINE bool leaves_last(Mail mail, local uint *earlier) {
    bool is_last = arrives_last((global uint *)mail + 1, get_num_groups(0), earlier);
    if (is_last && get_local_id(0) == 0) *votes_in(mail) = 0;
    return is_last;
}

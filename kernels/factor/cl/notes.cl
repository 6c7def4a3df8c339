// What the work-groups of a Householder leaf tell each other about column k: its products with all columns, summed
// over each group's own rows, and the pivot row. The notes are mail, whether or not anybody has to wait for them.

#include "mail.cl"
#include "reflector.cl"

// LANES work-items lie along a row, each with HELD columns. TEAMS of those lie below each other.
#define HELD (WIDTH / LANES)
#define TEAMS (ITEMS / LANES)
#define LANE ((int)get_local_id(0) % LANES)
#define TEAM ((int)get_local_id(0) / LANES)
#define EACH_COLUMN(h, j) for (int h = 0, j = LANE; h < HELD; h++, j += LANES)

#define NUMBER_WORDS (PARTS << USES_DOUBLE)
#define EACH_WORD(w) UNROLL for (int w = 0; w < NUMBER_WORDS; w++)
#define PIVOT_ROW (-1)  // its note lies before those of the groups

typedef union {
    real parts[PARTS];
    uint words[NUMBER_WORDS];
} Words;

#if PARTS == 1
#define FROM_PARTS(parts) parts[0]
#else
#define FROM_PARTS(parts) (number)(parts[0], parts[1])
#endif

// A work-item's columns of a row of sums. They have the pivot column times 2^-exponent.
typedef struct {
    number values[HELD];
    int exponent;
} Note;

#define EMPTY_NOTE {{0}, -TOP_EXPONENT}

INLINE Mail note_word(Mail mail, int k, int sender, int word, int j) {
    return mail + COUNTER_WORDS + ((2 * (sender + 1) + (k & 1)) * NUMBER_WORDS + word) * WIDTH + j;
}

INLINE void post_note(Mail mail, int k, int sender, Note note) {
    EACH_COLUMN(h, j) {
        Words x;
        x.parts[PARTS - 1] = imaginary_part(note.values[h]);
        x.parts[0] = real_part(note.values[h]);
        EACH_WORD(w) *note_word(mail, k, sender, w, j) = stamped(x.words[w], k) | (ulong)note.exponent << 48;
    }
}

// Returns whether it has arrived. If not, `note` means nothing.
INLINE bool read_note(Mail mail, int k, int sender, Note *note) {
    bool has_arrived = true;
    EACH_COLUMN(h, j) {
        Words x;
        EACH_WORD(w) {
            ulong word = *note_word(mail, k, sender, w, j);
            x.words[w] = word;
            note->exponent = (short)(word >> 48);
            has_arrived &= is_for(word, k);
        }
        note->values[h] = FROM_PARTS(x.parts);
    }
    return has_arrived;
}

INLINE void clear_notes(Mail mail, int sender) {
    for (int at = get_local_id(0); at < 2 * NUMBER_WORDS * WIDTH; at += ITEMS) note_word(mail, 0, sender, 0, 0)[at] = 0;
}

// Adds up a team's share of the groups' sums, and reads the pivot row. A work-item that waits in vain has no `patience`
// left from then on. With none, it looks just once.
INLINE void add_notes(Mail mail, int k, int groups, Note *sums, Note *pivot_row, int *patience) {
    for (int first = TEAM; first - TEAM < groups; first += TEAMS * NOTES_AT_ONCE) {
        Note terms[NOTES_AT_ONCE];
        bool have_arrived;
        int tries = 0, common = sums->exponent;
        do {  // without a branch, all loads can be under way at once
            have_arrived = read_note(mail, k, PIVOT_ROW, pivot_row);
            UNROLL for (int i = 0; i < NOTES_AT_ONCE; i++) {
                have_arrived &= read_note(mail, k, smaller(first + i * TEAMS, groups - 1), terms + i);
            }
        } while (!have_arrived && ++tries < *patience);
        if (!have_arrived) *patience = 0;

        UNROLL for (int i = 0; i < NOTES_AT_ONCE; i++) common = max(common, terms[i].exponent);
        EACH_COLUMN(h, j) {
            number run = 0;
            UNROLL for (int i = 0; i < NOTES_AT_ONCE; i++) {
                run += first + i * TEAMS < groups ? lowered(terms[i].values[h], common - terms[i].exponent, j == k) : 0;
            }
            sums->values[h] = lowered(sums->values[h], common - sums->exponent, j == k) + run;
        }
        sums->exponent = common;
    }
}

typedef struct {
    number values[TEAMS][WIDTH];
    int exponents[TEAMS];
} Board;

INLINE void pin_up(Note note, local Board *board) {
    EACH_COLUMN(h, j) board->values[TEAM][j] = note.values[h];
    if (LANE == 0) board->exponents[TEAM] = note.exponent;
    AWAIT_GROUP();
}

INLINE int exponent_of_all_teams(local const Board *board) {
    int common = -TOP_EXPONENT;
    UNROLL for (int team = 0; team < TEAMS; team++) common = max(common, board->exponents[team]);
    return common;
}

INLINE number sum_of_all_teams(local const Board *board, int j, int k, int exponent) {
    number total = 0;
    UNROLL for (int team = 0; team < TEAMS; team++) {
        total += lowered(board->values[team][j], exponent - board->exponents[team], j == k);
    }
    return total;
}

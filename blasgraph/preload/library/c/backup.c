// Copies of the arrays that a call overwrites. If the server fails while it writes, they are put back.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "preload.h"

struct Backup {
    Backup *next;
    size_t size;
    Region region;
    char values[];
};

enum { MOST_THREADS = 8, LEAST_BYTES_OF_A_THREAD = 16 << 20 };

// One of `count` equal shares of a backup's rows.
typedef struct {
    Backup *backup;
    bool is_restoring;
    int number, count;
} Share;

static void *copy_share(void *argument) {
    const Share *share = argument;
    const Region *region = &share->backup->region;
    char *saved = share->backup->values;
    for (int64_t row = 0; row < region->rows * (share->number + 1) / share->count; row++) {
        int64_t first = region->is_upper ? row : 0, end = region->is_lower ? row + 1 : region->cols;
        char *live = (char *)region->address + row * region->pitch + first * region->itemsize;
        size_t size = (end - first) * region->itemsize;
        if (row >= region->rows * share->number / share->count) {
            memcpy(share->is_restoring ? live : saved, share->is_restoring ? saved : live, size);
        }
        saved += size;
    }
    return NULL;
}

static int count_threads(size_t bytes) {
    cpu_set_t allowed;
    size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    return MAX(1, MIN(MIN(cores, MOST_THREADS), bytes / LEAST_BYTES_OF_A_THREAD));
}

// One thread would take longer over a large copy than the devices over the whole call. Signals wait meanwhile, so that
// no handler runs in a thread that the program does not know, or jumps away from those threads.
static void copy(Backup *backup, bool is_restoring) {
    sigset_t held, programs_mask;
    sigfillset(&held);
    sigdelset(&held, SIGSEGV);
    sigdelset(&held, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &held, &programs_mask);

    Share shares[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    int count = count_threads(backup->size), started = 0;
    for (int number = 0; number < count; number++) {
        shares[number] = (Share){backup, is_restoring, number, count};
        if (number + 1 < count && !pthread_create(&threads[started], NULL, copy_share, &shares[number])) started++;
        else copy_share(&shares[number]);
    }
    while (started) pthread_join(threads[--started], NULL);
    pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
}

bool back_up(Backup **backups, const Region *region) {
    size_t size = sizeof(Backup) + region->rows * region->cols * region->itemsize;
    Backup *backup = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (backup == MAP_FAILED) return false;
    madvise(backup, size, MADV_HUGEPAGE);  // faults on small pages would take longer than the copy
    madvise(backup, size, MADV_DONTFORK);
    *backup = (Backup){*backups, size, *region};
    *backups = backup;
    copy(backup, false);
    return true;
}

void release(Backup *backups, bool is_restoring) {
    while (backups) {
        Backup *next = backups->next;
        if (is_restoring) copy(backups, true);
        munmap(backups, backups->size);
        backups = next;
    }
}

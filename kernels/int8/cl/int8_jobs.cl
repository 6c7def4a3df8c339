// What the three forms of the int8 multiply share. They work in jobs, each the product for one block in one plane.
//
// The file that is included last says which jobs there are, where their factors lie, and how their sums are kept.
// Each form's kernel also gets a counter that is zero, with which it may keep its work-groups in step.

#include "int8_blocks.cl"

#define EACH_JOB(number, jobs) for (int number = get_group_id(0); number < (jobs).count; number += get_num_groups(0))

typedef struct {
    int plane, block;
} Job;

// Where a job's factors start. A block is one square tall and two wide, so its right factor is two runs of squares,
// of which the second follows the first.
typedef struct {
    global const uchar *left, *right;
} Squares;

#if BYTE_FACTORS
#include "byte_jobs.cl"
#else
#include "residue_jobs.cl"
#endif

// Asks a CPU to bring an address into its level 2 cache. It never faults, so the address may lie beyond a buffer.
// OpenCL's own `prefetch` gains nothing on PoCL, and is slower than none on Intel's runtime.

#include "view.cl"

// Only a compiler that makes machine code itself is sure to know Clang's builtin. The extension marks Intel's for CPUs.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_vec_len_hint))
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define PREFETCH(address)
#endif

#define LINE_ELEMENTS (64 / (int)sizeof(number))

// Short pieces of many rows are a pattern that the CPU does not foresee by itself.
INLINE void prefetch_rectangle(global const number *data, View view, int top, int left, int rows, int cols) {
    if (view.col_stride != 1) return;
    for (int i = top; i < top + rows; i++)
        for (int j = left; j < left + cols + LINE_ELEMENTS; j += LINE_ELEMENTS) PREFETCH(data + position(view, i, j));
}

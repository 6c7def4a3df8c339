"""blasgraph inside a pyopencl program: the correlation matrix of many signals, with no wait between the stages.

The program's own kernel centres the signals, blasgraph forms their Gram matrix, and a second kernel scales that
to correlations. Events join the three, and the data stays in the program's own device arrays.

    python examples/pyopencl_pipeline.py --signals 8192 --samples 65536
"""

import argparse

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

import blasgraph as bg

SOURCE = """
kernel void centre(global float *x, long signals, long samples) {
    global float *signal = x + get_global_id(0);
    float sum = 0;
    for (long t = 0; t < samples; t++) sum += signal[t * signals];
    for (long t = 0; t < samples; t++) signal[t * signals] -= sum / samples;
}

kernel void correlate(global const float *gram, global float *correlation) {
    size_t n = get_global_size(0), col = get_global_id(0), row = get_global_id(1);
    correlation[row * n + col] = gram[row * n + col] / sqrt(gram[row * n + row]) / sqrt(gram[col * n + col]);
}
"""


def correlations(queue, data):
    """`data` has one signal in each column."""
    samples, signals = data.shape
    program = cl.Program(queue.context, SOURCE).build()
    x = cl_array.to_device(queue, data)
    gram, correlation = (cl_array.empty(queue, (signals, signals), np.float32) for _ in range(2))

    with bg.Scheduler([queue]) as scheduler:  # it shares the queue's context, so nothing passes through the host
        centred = program.centre(queue, (signals,), None, x.data, np.int64(signals), np.int64(samples))
        # A job waits for its arrays' queues anyway. `wait_for` also reaches work on any other queue.
        job = scheduler.submit(bg.lazy.syrk(x, trans="T", uplo="full", out=gram), wait_for=[centred])
        multiplied = job.event(queue.context)
        program.correlate(queue, gram.shape, None, gram.data, correlation.data, wait_for=[multiplied])

        job.result()  # the event completes even if the job fails; this raises
        print(f"on {queue.device.name}: {job.trace.bytes_uploaded} bytes uploaded by blasgraph")
        return correlation.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--signals", type=int, default=256)
    parser.add_argument("--samples", type=int, default=4096)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    data = rng.standard_normal((options.samples, options.signals), np.float32)
    data += 1 + np.outer(rng.standard_normal(options.samples), rng.uniform(-2, 2, options.signals))

    context = cl.create_some_context(interactive=False)  # the variable PYOPENCL_CTX chooses the device
    result = correlations(cl.CommandQueue(context), data)

    some = slice(None, None, max(1, options.signals // 256))
    error = np.abs(result[some, some] - np.corrcoef(data[:, some], rowvar=False)).max()
    print(f"largest difference from numpy.corrcoef: {error:.1e}")
    assert error < 4 * np.finfo(np.float32).eps * np.sqrt(options.samples)


if __name__ == "__main__":
    main()

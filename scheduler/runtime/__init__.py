"""The OpenCL half of the scheduler: devices, the executor and the jobs in flight."""

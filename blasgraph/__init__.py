"""Level-3 BLAS as task graphs, scheduled over every OpenCL device in the machine."""

__version__ = "0.1.0"

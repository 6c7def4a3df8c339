"""Timing blasgraph beside other libraries, on random data, with every result checked."""

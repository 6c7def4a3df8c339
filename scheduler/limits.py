"""The stated limits. Each is checked by arithmetic before any work is done."""

MAX_STEPS = 1_000_000
"""Steps in one graph. Planning that many takes about two minutes and 3 GB."""

MAX_DEVICES = 1024
"""Devices in a machine file or a scheduler."""

MAX_SIDE = 2**31 - 1
"""Rows or columns of a matrix."""

MAX_MACHINE_FILE_BYTES = 2**20

"""From a schedule to commands: which tile is where, and what moves. Pure: nothing here touches OpenCL."""

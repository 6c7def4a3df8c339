"""What is worked out from a schedule: bounds, simulated times, usage and the bottleneck. Nothing here prints."""

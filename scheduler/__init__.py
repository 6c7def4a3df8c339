"""Placement, memory planning, execution and simulation of task graphs."""

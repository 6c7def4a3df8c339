"""Futures, the order among jobs, and retries."""

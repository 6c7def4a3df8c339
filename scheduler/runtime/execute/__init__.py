"""From commands to driver calls."""

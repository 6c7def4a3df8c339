"""Views, steps, the splitting rules and the dependencies between steps."""

"""Views, steps, their kinds and the dependencies between steps."""

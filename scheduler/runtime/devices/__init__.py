"""Finding and opening devices, and keeping track of their rates and their health."""

"""The machinery behind the public names. Nothing here is public under this path."""

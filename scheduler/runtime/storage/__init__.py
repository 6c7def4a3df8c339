"""Where matrices live: callers' arrays, resident tiles, staging memory and pools of buffers."""

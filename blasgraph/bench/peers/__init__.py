"""The libraries that blasgraph is compared with. None is a dependency: each is loaded only if it is present."""

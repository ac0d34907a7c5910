"""`fusion`, the project's own method. docs/fusion.md explains it."""

"""Frozen models, and the store that makes each of their outputs a one-time cost."""

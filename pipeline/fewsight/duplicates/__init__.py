"""Near-duplicate detection, for `fit`, `score` and `prepare`."""

"""The cache directory: its permissions and size limit, and `fewsight cache`."""

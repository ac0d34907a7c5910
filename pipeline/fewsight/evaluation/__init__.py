"""Scoring methods on stored episodes, and how far to trust the scores."""

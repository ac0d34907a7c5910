"""One training loop, and what each trainable model does in it."""

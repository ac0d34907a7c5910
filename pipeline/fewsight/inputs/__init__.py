"""What methods read: `table` declares each input, and `artifacts` and `images` load them."""

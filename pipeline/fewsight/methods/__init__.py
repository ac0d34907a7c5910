"""Few-shot methods on batched tensors. `base` has the contract, `registry` the names."""

"""Label your own images: `fit`, `predict` and FewShotClassifier, without DVC."""

"""Few-shot image classification with results that can be trusted."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewsight.classifier.estimator import FewShotClassifier

__all__ = ["FewShotClassifier"]


def __getattr__(name: str) -> Any:
    """Import torch and scikit-learn only when the classifier is asked for."""
    if name != "FewShotClassifier":
        raise AttributeError(f"module 'fewsight' has no attribute '{name}'")
    from fewsight.classifier.estimator import FewShotClassifier

    return FewShotClassifier

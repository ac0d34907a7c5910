"""Cluster-robust variance: the unit that a pool resamples is the group, within each class."""

import numpy as np

Z95 = 1.96


class Clusters:
    """`labels` and `groups` are (images,). Without `groups`, each image is a group of its own.

    `is_drawn` (images,) excludes the images that no episode has from the degrees of freedom.
    """

    def __init__(
        self, labels: np.ndarray, groups: np.ndarray | None, is_drawn: np.ndarray | bool = True
    ) -> None:
        self.labels, self._has_groups = labels, groups is not None
        self._groups = np.arange(len(labels)) if groups is None else groups
        self._weights = np.broadcast_to(is_drawn, labels.shape).astype(float)
        self.count = np.count_nonzero(np.bincount(self._groups, self._weights))
        cells = self._groups * (labels.max() + 1) + labels
        _, cell_indices, cell_sizes = np.unique(cells, return_inverse=True, return_counts=True)
        shares = cell_sizes[cell_indices] / np.bincount(labels)[labels]
        self.is_alone = shares == 1  # (images,): whether its group is its class's only one
        self._leverages = np.where(self.is_alone, 0, shares)

    def sum_by_group(self, residuals: np.ndarray) -> np.ndarray:
        """(groups,): the squares of these sum to the variance. `residuals` (images,) are centred.

        A class's mean lies closer to a large group than the truth does, which the leverages undo.
        """
        return np.bincount(self._groups, residuals / np.sqrt(1 - self._leverages))

    @property
    def quantile(self) -> float:
        """For 95%. With groups it is Student's t, with Satterthwaite's degrees of freedom."""
        if not self._has_groups:
            return Z95
        from scipy.special import stdtrit

        # As if a group's images were right or wrong together, so that large groups dominate.
        sizes = np.bincount(self._groups, self._weights)
        inflated_sizes = np.bincount(self._groups, self._weights / (1 - self._leverages))
        degrees = (sizes @ sizes) ** 2 / (sizes**3 @ inflated_sizes)
        return float(stdtrit(max(1, min(degrees, self.count - 1)), 0.975))

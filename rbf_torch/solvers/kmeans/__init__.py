"""k-means and k-medoids. The algorithm is `_lloyd.lloyd`, which runs on rows in memory and on passes over batches."""

from rbf_torch.solvers.kmeans._for_layers import quick_centers, random_centers
from rbf_torch.solvers.kmeans._kmeans import kmeans
from rbf_torch.solvers.kmeans._kmedoids import Medoids, kmedoids
from rbf_torch.solvers.kmeans._problem import Clustering

__all__ = ["Clustering", "Medoids", "kmeans", "kmedoids", "quick_centers", "random_centers"]

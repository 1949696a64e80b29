"""Nearest neighbor search among unit vectors, at a bounded cost per query."""

import math
import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.intp]

MAX_EXACT_COUNT = 2048
"""The largest number of references that a query is compared with exhaustively."""

_MEAN_CLUSTER_SIZE = 256
_PROBE_COUNT = 4


def find_nearest_neighbors(queries: FloatArray, references: FloatArray, count: int) -> tuple[FloatArray, IndexArray]:
    """Return the cosine similarities and indices of the ``count`` nearest ``references`` of each query, nearest first.

    Above :data:`MAX_EXACT_COUNT` references the search is approximate: an inverted file index clusters the references
    by k-means, and each query is compared with the members of its nearest clusters. A similarity of ``-inf`` marks
    a result that those clusters could not fill.
    """
    if len(references) <= MAX_EXACT_COUNT:
        return _search_exhaustively(queries, references, count)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # identical references
        clustering = KMeans(len(references) // _MEAN_CLUSTER_SIZE, init="random", max_iter=5, random_state=0)
        clustering.fit(references)
    _, probed_clusters = _search_exhaustively(queries, clustering.cluster_centers_, _PROBE_COUNT)
    similarities = np.full((probed_clusters.size, count), -np.inf, np.float32)
    indices = np.zeros(similarities.shape, np.intp)
    cluster_members = _group_indices(clustering.labels_, clustering.n_clusters)
    cluster_probes = _group_indices(probed_clusters.ravel(), clustering.n_clusters)
    for members, probes in zip(cluster_members, cluster_probes, strict=True):
        if len(members) and len(probes):
            members = members[:: math.ceil(len(members) / MAX_EXACT_COUNT)]
            scores, nearest = _search_exhaustively(queries[probes // _PROBE_COUNT], references[members], count)
            similarities[probes, : scores.shape[1]], indices[probes, : scores.shape[1]] = scores, members[nearest]
    similarities, indices = similarities.reshape(len(queries), -1), indices.reshape(len(queries), -1)
    order = np.argsort(-similarities, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(similarities, order, 1), np.take_along_axis(indices, order, 1)


def _search_exhaustively(queries: FloatArray, references: FloatArray, count: int) -> tuple[FloatArray, IndexArray]:
    search = NearestNeighbors(n_neighbors=min(count, len(references)), algorithm="brute").fit(references)
    distances, indices = search.kneighbors(queries)
    return 1 - distances**2 / 2, indices


def _group_indices(labels: IndexArray, label_count: int) -> list[IndexArray]:
    """Return, for each label below ``label_count``, the indices at which ``labels`` has it."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=label_count))[:-1])

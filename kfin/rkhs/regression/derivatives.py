"""Equation (2.3): the gradient and the Hessian of one block's kernels."""

import numpy as np

from kfin.checks import Array
from kfin.rkhs.kernels import Term, profile, squared_distances
from kfin.rkhs.regression.metric import Block, Lifted, Metric

_TILE_VALUES = 24_000  # kernel values at a time: two such arrays stay in the processor's cache


def _moments(kernel: str, places: Array, term: Term, powers: list[Array]) -> list[Array]:
    """For each (K, M) entry n of `powers`, the (N, P, K) sums Σⱼ weightⱼ f⁽ⁿ⁾(sⱼ) powersⱼ."""
    count = term.places.shape[1]
    weighted = [(term.weights[:, None] * rows).reshape(-1, count).T.copy() for rows in powers]
    sums = [np.empty((len(places), columns.shape[1])) for columns in weighted]
    step = max(_TILE_VALUES // count, len(powers[-1]))
    for start in range(0, len(places), step):
        squared = squared_distances(places[start : start + step], term.places.T)
        for order, (columns, out) in enumerate(zip(weighted, sums, strict=True)):
            np.dot(profile(kernel, squared, order), columns, out=out[start : start + step])
    return [out.reshape(len(places), len(term.weights), -1) for out in sums]


def derivative(kernel: str, term: Term, order: int, X: Array) -> Array:
    """The gradient (N, P, D) or the Hessian (N, P, D, D) of a term, h(x) g(v(x)), at rows of X."""
    lifted = Lifted(Metric(kernel, [Block(term.transform, term.curvature, 1.0)]), X)
    places, (size, count) = lifted.places.T, term.places.shape
    affine = np.vstack([term.places, np.ones(count)])
    powers = [affine[-1:], affine]
    if order == 2:
        powers.append((affine[:, None] * affine).reshape(-1, count))
    value, first, *second = _moments(kernel, places, term, powers)
    value = value[..., 0]
    slope = 2 * (places[:, None] * first[..., -1:] - first[..., :-1])
    if order == 1:
        by_axis = lifted.by_axis(slope.transpose(1, 2, 0) * lifted.heights, value.T[:, None])
        return (term.transform.T @ by_axis[:, :-1]).transpose(2, 0, 1)

    # The Hessian has no part along the normal. A tangent t has t·(v - vⱼ) = (-t, t·v)·(vⱼ, 1).
    normals = lifted.normals().T
    tangents = (np.eye(size) - normals[:, :, None] * normals[:, None])[..., :-1] @ term.transform
    offsets = np.concatenate([-tangents, places[:, None] @ tangents], axis=1)[:, None]
    bends = second[0].reshape(*value.shape, size + 1, size + 1)
    outward = term.curvature * value - np.einsum("npr,nr->np", slope, normals)
    stretch = (2 * first[..., -1] + term.curvature * outward)[..., None, None]
    hessian = 4 * offsets.swapaxes(-1, -2) @ bends @ offsets
    hessian += stretch * (tangents.swapaxes(-1, -2) @ tangents)[:, None]
    return hessian * normals[:, -1, None, None, None]

"""High-dimensional features as coordinates in the span of the training features.

A linear method's solution stays in that span, so it can work on a few hundred coordinates
instead of tens of thousands, exactly. With the RBF kernel this is kernel PCA.
"""

from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float

Kernel = Literal["linear", "rbf"]
Products = Float[np.ndarray, "rows train"]  # Dot products with the training features.


def compute_dot_products(features: np.ndarray, train_features: np.ndarray) -> Products:
    return np.asarray(jnp.inner(features, train_features, precision="highest"))


def _apply_kernel(products: Products, bandwidth: np.ndarray) -> Products:
    return np.exp(-(2 - 2 * products) / bandwidth) if bandwidth else products


class Span(NamedTuple):
    """`bandwidth` is the mean squared distance between training features, or 0 if linear."""

    bandwidth: Float[np.ndarray, ""]
    means: Float[np.ndarray, " train"]
    mixing: Float[np.ndarray, "train axes"]

    @classmethod
    def fit(cls, products: Float[np.ndarray, "train train"], kernel: Kernel) -> "Span":
        """Fits principal axes in order of decreasing variance. Zero-variance axes map to zero."""
        bandwidth = np.array(2 - 2 * products.mean(dtype=float) if kernel == "rbf" else 0.0)
        gram = _apply_kernel(products.astype(float), bandwidth)
        means = gram.mean(axis=0)
        centered = gram - means - means[:, None] + means.mean()
        variances, axes = scipy.linalg.eigh(centered, driver="evd")
        scales = np.where(variances > 1e-5, variances, np.inf) ** -0.5
        return cls(bandwidth, means, np.ascontiguousarray((axes * scales)[:, :0:-1]))

    def project(self, products: Products) -> Float[np.ndarray, "rows axes"]:
        """Returns the coordinates for `products`, relative to the training mean."""
        centered = _apply_kernel(products.astype(float), self.bandwidth) - self.means
        return ((centered - centered.mean(axis=1, keepdims=True)) @ self.mixing).astype(np.float32)

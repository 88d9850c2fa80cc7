"""The capsule networks' layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gait_jax.methods.capsules.settings import CapsuleSettings, Trunk
from gait_jax.nn.convolution import FeatureMaps, Images
from gait_jax.nn.layers import BatchNorm, PartDense, apply_max_pool, compute_norm, unit
from gait_jax.nn.routing import apply_shared_routing, apply_unshared_routing, squash_capsules
from gait_jax.nn.stack import Stack


class Convolutions(nn.Module):
    """Maps images to float32 primary capsules, before the squash nonlinearity."""

    trunk: Trunk
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> FeatureMaps:
        x = Stack(self.trunk.convs, self.trunk.padding, self.train)(images)
        return self.trunk.primary(x, self.trunk.padding, use_bias=True).astype(jnp.float32)


class Routing(nn.Module):
    """Routes each part's primary capsules to separate output capsules."""

    capsules: int
    size: int
    routing_iterations: int
    shared: bool = True

    @nn.compact
    def __call__(
        self, primary: Float[Array, "batch parts inputs in_dim"]
    ) -> Float[Array, "batch parts capsules size"]:
        _, parts, inputs, in_dim = primary.shape
        shape = (parts, *(() if self.shared else (inputs,)), self.capsules, self.size, in_dim)
        # The sum over n inputs grows as n with shared matrices, and as √n with unshared ones.
        # Scaling by that keeps ‖s‖ near 1, where the squash is not saturated.
        sum_growth = inputs if self.shared else inputs**0.5
        scale = self.capsules / sum_growth * (in_dim / self.size) ** 0.5
        w = scale * self.param("matrices", nn.initializers.normal(in_dim**-0.5), shape)
        route = apply_shared_routing if self.shared else apply_unshared_routing
        if parts == 1:  # An axis of length 1 makes XLA's CPU sums several times slower.
            return route(squash_capsules(primary[:, 0]), w[0], self.routing_iterations)[:, None]
        route_parts = jax.vmap(lambda u, w: route(u, w, self.routing_iterations), (1, 0), 1)
        return route_parts(squash_capsules(primary), w)


def _flatten_to_one_part(grid: FeatureMaps) -> Float[Array, "batch 1 inputs dim"]:
    return grid.reshape(grid.shape[0], 1, -1, grid.shape[-1])


class CapsuleNet(nn.Module):
    """STN, or VSTN if the settings have a view branch."""

    settings: CapsuleSettings
    view_count: int
    train: bool

    def _compute_identity_features(self, images: Images) -> Float[Array, "batch parts features"]:
        s = self.settings
        grid = Convolutions(s.identity, self.train, name="identity")(images)
        if s.head == "dense":
            code = apply_max_pool(nn.relu(BatchNorm(self.train)(grid)))
            code = code.reshape(len(images), 1, -1)
        else:
            routing = Routing(s.capsules, s.capsule_size, s.passes, shared=s.head != "unshared")
            capsules = routing(grid if s.head == "rows" else _flatten_to_one_part(grid))
            code = capsules.reshape(*capsules.shape[:2], -1)
        return PartDense(s.features, name="projection")(code)

    @nn.compact
    def __call__(
        self, images: Images, views: Int[Array, " batch"] | None = None
    ) -> tuple[Float[Array, "batch parts features"], Float[Array, "batch views"] | None]:
        """Returns unit features and view capsule norms. `views` defaults to the norms' argmax."""
        s, features = self.settings, self._compute_identity_features(images)
        if s.view is None:
            return unit(features), None
        grid = Convolutions(s.view, self.train, name="view")(images)
        routing = Routing(self.view_count, s.capsule_size, s.passes, name="view_routing")
        capsules = routing(_flatten_to_one_part(grid))[:, 0]
        norms = compute_norm(capsules)
        views = norms.argmax(axis=1) if views is None else views
        view_mask = jax.nn.one_hot(views, self.view_count)
        code = (capsules * view_mask[..., None]).reshape(len(images), 1, -1)
        concatenated = jnp.concatenate([features, code.repeat(features.shape[1], axis=1)], axis=-1)
        return unit(PartDense(s.features, name="fusion")(concatenated)), norms

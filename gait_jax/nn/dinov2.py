"""DINOv2's transformer (Oquab et al., 2023), frozen, from weights in transformers' naming."""

import math

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gait_jax.errors import UserError
from gait_jax.nn import pretrained
from gait_jax.nn.convolution import Images
from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor, convert_tensors

PATCH_SIZE, _HEAD_SIZE = 14, 64
Weights = dict[str, Array]
_DEPTHS = {384: 12, 768: 12, 1024: 24}  # By width: small, base and large.


def _list_shapes(width: int, grid_side: int) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each tensor that the forward pass reads."""
    attention = ("attention.query", "attention.key", "attention.value", "output.dense")
    block = {f"attention.{name}": (width, width) for name in attention}
    block |= {"mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + grid_side**2, width),
    }
    layers: dict[str, tuple[int, ...]] = {
        "embeddings.patch_embeddings.projection": (width, 3, PATCH_SIZE, PATCH_SIZE)
    }
    for index in range(_DEPTHS[width]):
        prefix = f"encoder.layer.{index}"
        layers |= {f"{prefix}.{name}": shape for name, shape in block.items()}
        for number in (1, 2):
            layers[f"{prefix}.norm{number}"] = (width,)
            shapes[f"{prefix}.layer_scale{number}.lambda1"] = (width,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def load_weights(source: str, size: tuple[int, int]) -> Weights:
    """Loads the weights `source`, and resizes the position embeddings for images of `size`."""
    file = pretrained.resolve_weights_path(source)
    tensors = pretrained.read_weights(file)
    if (width := np.size(tensors.get("embeddings.cls_token", ()))) not in _DEPTHS:
        raise UserError(
            f"{file} does not hold DINOv2 small, base or large in transformers' naming: the "
            "tensor embeddings.cls_token is missing or has another size."
        )
    side = math.isqrt(np.size(tensors.get("embeddings.position_embeddings", ())) // width)
    shapes = {n: jax.ShapeDtypeStruct(s, np.float32) for n, s in _list_shapes(width, side).items()}
    ignored = ("embeddings.mask_token", "layernorm.*")
    layout = CheckpointLayout(lambda path: ForeignTensor(path[0], np.asarray), ignored)
    weights = convert_tensors(tensors, shapes, layout, str(file))
    if size[0] % PATCH_SIZE or size[1] % PATCH_SIZE:
        raise UserError(f"DINOv2 needs a size in multiples of {PATCH_SIZE}, such as [224, 84].")
    table = weights["embeddings.position_embeddings"][0]
    grid = size[1] // PATCH_SIZE, size[0] // PATCH_SIZE
    planes = table[1:].T.reshape(-1, side, side)
    scaled = [cv2.resize(plane, grid, interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
    weights["embeddings.position_embeddings"] = np.vstack([table[:1], np.transpose(scaled)])[None]
    return jax.device_put(weights)


def _apply_block(weights: Weights, prefix: str, x: Array) -> Array:
    def get_parameter(name: str) -> Array:
        return weights[f"{prefix}.{name}"][None, None]

    def apply_linear(name: str, x: Array) -> Array:
        return x @ weights[f"{prefix}.{name}.weight"].T + get_parameter(f"{name}.bias")

    def apply_layer_norm(name: str, x: Array) -> Array:
        standardized = jax.nn.standardize(x, epsilon=1e-6)
        return standardized * get_parameter(f"{name}.weight") + get_parameter(f"{name}.bias")

    q, k, v = (
        apply_linear(f"attention.attention.{name}", apply_layer_norm("norm1", x)).reshape(
            *x.shape[:2], -1, _HEAD_SIZE
        )
        for name in ("query", "key", "value")
    )
    attended = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
    x += get_parameter("layer_scale1.lambda1") * apply_linear("attention.output.dense", attended)
    hidden = jax.nn.gelu(apply_linear("mlp.fc1", apply_layer_norm("norm2", x)), approximate=False)
    return x + get_parameter("layer_scale2.lambda1") * apply_linear("mlp.fc2", hidden)


def compute_stage_outputs(
    weights: Weights, images: Images, normalization: pretrained.Normalization
) -> list[Images]:
    """Returns the standardized patch tokens after each quarter of the blocks, for RGB in [0, 1]."""
    batch, rows, columns = len(images), images.shape[1] // PATCH_SIZE, images.shape[2] // PATCH_SIZE
    patches = pretrained.normalize_images(images, normalization).reshape(
        batch, rows, PATCH_SIZE, columns, PATCH_SIZE, 3
    )
    projection = "embeddings.patch_embeddings.projection"
    x = jnp.einsum("brycxi,oiyx->brco", patches, weights[f"{projection}.weight"])
    x = x.reshape(batch, rows * columns, -1) + weights[f"{projection}.bias"][None, None]
    x = jnp.concatenate([weights["embeddings.cls_token"].repeat(batch, axis=0), x], axis=1)
    x += weights["embeddings.position_embeddings"]
    depth, feature_maps = sum(name.endswith("norm1.weight") for name in weights), []
    for block in range(depth):
        x = _apply_block(weights, f"encoder.layer.{block}", x)
        if (block + 1) % (depth // 4) == 0:
            feature_maps.append(jax.nn.standardize(x[:, 1:]).reshape(batch, rows, columns, -1))
    return feature_maps

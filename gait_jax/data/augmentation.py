"""Random augmentation of training templates and images, computed on the device."""

import functools
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from gait_jax.data import warping
from gait_jax.settings import Settings

Probability = Annotated[float, Field(ge=0, le=1)]
Template = Float[Array, "height width"]
Layers = Float[Array, "layers height width"]
RgbImage = Float[Array, "height width 3"]


class Augmentation(Settings):
    """Silhouette augmentation. Lengths are in pixels of the aligned 64-row frame.

    Attributes:
        coats: The probability that a template's torso is widened, to simulate a coat.
        bags: The probability that an ellipse is added beside the torso, to simulate a bag.
        erase: The probability that a random rectangle is set to zero.
        shift: The maximum shift along each axis.
        flip: The probability of a horizontal flip.
        rotate: The probability of a rotation by up to 10 degrees.
        perspective: The probability that each corner moves by up to 10 pixels along its row.
        affine: The probability of an affine warp that moves three corners by up to 10 pixels.
        build: The strength of a body shape warp, shared by an identity's sequences in a batch,
            to synthesize a new identity. At 1, rows move by about 1 pixel and widen by about 5%.
            Use it with templates only: convolutions on frames detect the shared warp, and learn
            it instead of the identity.
    """

    coats: Probability = 0.0
    bags: Probability = 0.0
    erase: Probability = 0.0
    shift: NonNegativeFloat = 0.0
    flip: Probability = 0.0
    rotate: Probability = 0.0
    perspective: Probability = 0.0
    affine: Probability = 0.0
    build: NonNegativeFloat = 0.0


class ImageAugmentation(Settings):
    """Image augmentation. Each image is also flipped horizontally with probability 0.5.

    Attributes:
        shift: The maximum shift along each axis, in whole pixels, with edge padding.
        zoom: The maximum change of scale along each axis, as a fraction.
        light: The maximum change of brightness, contrast and saturation, as a fraction. Each
            channel's gain changes by up to a third of it.
        erase: The probability that a random rectangle is set to gray.
    """

    shift: NonNegativeInt = 0
    zoom: Probability = 0.0
    light: Probability = 0.0
    erase: Probability = 0.0


def _mask_range(length: int, start: Array, end: Array) -> Array:
    return (jnp.arange(length) >= start) & (jnp.arange(length) < end)


def add_coat(template: Template, key: Array) -> Template:
    """Dilates the rows from the shoulders to the hips or thighs by up to 2 pixels per side."""
    top, bottom, left, right = jax.random.uniform(key, (4,))
    padded, width = jnp.pad(template, ((0, 0), (2, 2))), template.shape[1]
    dilated = template
    for distance in (1, 2):
        for offset, radius in ((distance, 2 * left), (-distance, 2 * right)):
            shifted = padded[:, 2 + offset : 2 + offset + width]
            dilated = jnp.maximum(dilated, shifted * jnp.clip(radius - distance + 1, 0, 1))
    is_torso = _mask_range(len(template), 8 + 5 * top, 32 + 14 * bottom)
    return jnp.where(is_torso[:, None], dilated, template)


def add_bag(template: Template, key: Array) -> Template:
    """Fills an ellipse with radii of 3 to 8 pixels, centered within 9 columns of the midline."""
    (height, width), (y, x, y_radius, x_radius) = template.shape, jax.random.uniform(key, (4,))
    rows = (jnp.arange(height)[:, None] - (18 + 22 * y)) / (4 + 4 * y_radius)
    columns = (jnp.arange(width)[None] - (width / 2 - 9 + 18 * x)) / (3 + 3 * x_radius)
    return jnp.where(rows**2 + columns**2 <= 1, 255, template)


def erase_rectangle(template: Template, key: Array) -> Template:
    """Zeroes a random rectangle whose sides are 10% to 40% of those of `template`."""
    (height, width), (y, x, box_height, box_width) = template.shape, jax.random.uniform(key, (4,))
    box_height, box_width = (0.1 + 0.3 * box_height) * height, (0.1 + 0.3 * box_width) * width
    top, left = y * (height - box_height), x * (width - box_width)
    row_mask = _mask_range(height, top, top + box_height)[:, None]
    box_mask = row_mask & _mask_range(width, left, left + box_width)[None]
    return jnp.where(box_mask, 0, template)


def shift_template(template: Template, offset: Float[Array, "2"]) -> Template:
    """Shifts `template` down and right by `offset` pixels, with linear interpolation."""

    def build_matrix(length: int, distance: Array) -> Array:
        offsets = jnp.arange(length)[:, None] - jnp.arange(length)[None]
        return jax.nn.relu(1 - abs(offsets - distance))

    height, width = template.shape
    return build_matrix(height, offset[0]) @ template @ build_matrix(width, offset[1]).T


def _compute_linear_weights(positions: Array) -> Array:
    """Returns linear interpolation weights for the last axis of `positions`, with edge padding."""
    length = positions.shape[-1]
    offsets = jnp.clip(positions, 0, length - 1).reshape(-1, 1) - jnp.arange(length)[None]
    return jax.nn.relu(1 - abs(offsets)).reshape(*positions.shape, length)


def warp_body_shape(layers: Layers, key: Array, strength: float) -> Layers:
    """Shifts and widens rows by a smooth random field, to simulate other body proportions."""
    _, height, width = layers.shape
    rows, columns = jnp.arange(height), jnp.arange(width)[None]
    noise = jax.random.normal(key, (2, 6))
    row_shift, width_gain = strength * jax.image.resize(noise, (2, height), "linear")
    taper = jnp.minimum(jnp.minimum(rows, rows[::-1]) / 8, 1)  # Head and feet stay aligned.
    source_columns = columns + 0.05 * width_gain[:, None] * (columns - width / 2)
    shifted = jnp.einsum("yh,lhw->ylw", _compute_linear_weights(rows + taper * row_shift), layers)
    return jnp.einsum("ylw,yxw->lyx", shifted, _compute_linear_weights(source_columns))


def augment_silhouette(template: Template, key: Array, settings: Augmentation) -> Template:
    gates_key, coat_key, erase_key, shift_key = jax.random.split(key, 4)
    coat_sample, erase_sample = jax.random.uniform(gates_key, (2,))
    if settings.coats:
        template = jnp.where(coat_sample < settings.coats, add_coat(template, coat_key), template)
    if settings.bags:
        bag_gate_key, bag_key = jax.random.split(jax.random.fold_in(gates_key, 1))
        has_bag = jax.random.bernoulli(bag_gate_key, settings.bags)
        template = jnp.where(has_bag, add_bag(template, bag_key), template)
    if settings.shift:
        template = shift_template(
            template, settings.shift * (2 * jax.random.uniform(shift_key, (2,)) - 1)
        )
    if settings.erase:
        template = jnp.where(
            erase_sample < settings.erase, erase_rectangle(template, erase_key), template
        )
    return template


def augment_sequence(frames: Layers, key: Array, settings: Augmentation) -> Layers:
    """Applies the same random augmentation to all `frames`."""
    frames = jax.vmap(lambda frame: augment_silhouette(frame, key, settings))(frames)
    samplers = {
        warping.sample_perspective: settings.perspective,
        warping.sample_flip: settings.flip,
        warping.sample_rotation: settings.rotate,
        warping.sample_affine: settings.affine,
    }
    keys = jax.random.split(jax.random.fold_in(key, 4), (len(samplers), 2))
    homographies = [
        jnp.where(jax.random.bernoulli(gate_key, probability), sample(sample_key), jnp.eye(3))
        for (sample, probability), (gate_key, sample_key) in zip(
            samplers.items(), keys, strict=True
        )
        if probability
    ]
    if not homographies:
        return frames
    compose = functools.partial(jnp.matmul, precision="highest")
    return warping.warp_frames(frames, functools.reduce(compose, homographies))


def erase_image_rectangle(image: RgbImage, key: Array, probability: float) -> RgbImage:
    """Applies random erasing (Zhong et al., 2020): 2% to 40% of the area, aspect 0.3 to 3.3."""
    (height, width, _), (gate, area, aspect, y, x) = image.shape, jax.random.uniform(key, (5,))
    area, aspect = (0.02 + 0.38 * area) * height * width, 0.3 ** (2 * aspect - 1)
    box_height = jnp.minimum(jnp.sqrt(area * aspect), height)
    box_width = jnp.minimum(jnp.sqrt(area / aspect), width)
    top, left = y * (height - box_height), x * (width - box_width)
    row_mask = _mask_range(height, top, top + box_height)[:, None]
    box_mask = row_mask & _mask_range(width, left, left + box_width)[None]
    return jnp.where((box_mask & (gate < probability))[..., None], 0.45, image)


def resample_image(
    image: RgbImage, offset: Float[Array, "2"], scale: Float[Array, "2"]
) -> RgbImage:
    """Samples at `scale` × the distance from the center, plus `offset`. A scale of -1 flips."""

    def create_axis_weights(axis: int) -> Array:
        coordinates, center = jnp.arange(image.shape[axis]), (image.shape[axis] - 1) / 2
        return _compute_linear_weights(center + scale[axis] * (coordinates - center) + offset[axis])

    return jnp.einsum("yh,hwc,xw->yxc", create_axis_weights(0), image, create_axis_weights(1))


def jitter_colors(image: RgbImage, deltas: Float[Array, "6"]) -> RgbImage:
    """Applies `deltas`: relative changes of brightness, contrast, saturation, R, G and B."""
    gray = image.mean(axis=-1, keepdims=True)
    image += deltas[2] * (image - gray) + deltas[1] * (image - gray.mean())
    return jnp.clip(image * (1 + deltas[0] + deltas[None, None, 3:] / 3), 0, 1)


def augment_image(image: RgbImage, key: Array, settings: ImageAugmentation) -> RgbImage:
    samples_key, shift_key, erase_key = jax.random.split(key, 3)
    samples = jax.random.uniform(samples_key, (9,), minval=-1)
    offset = jax.random.randint(shift_key, (2,), -settings.shift, settings.shift + 1)
    scale = (1 + settings.zoom * samples[:2]).at[1].multiply(jnp.where(samples[2] < 0, -1, 1))
    image = resample_image(image, offset.astype(float), scale)
    if settings.light:
        image = jitter_colors(image, settings.light * samples[3:])
    return erase_image_rectangle(image, erase_key, settings.erase) if settings.erase else image

"""Computes features in batches, with a cache keyed by the data, the settings and the weights."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from PIL.Image import Image
from tqdm import tqdm

from gait_jax.data.crops import resize_images
from gait_jax.data.dataset import ImageDataset
from gait_jax.errors import wrap_read_errors
from gait_jax.features import deep, lomo, stripes
from gait_jax.features.settings import Deep, Feature, Histograms
from gait_jax.nn import pretrained
from gait_jax.nn.layers import unit
from gait_jax.storage import atomic_write, create_private_directory

_CACHE_VERSION = 2  # Increment when a feature's definition changes, to invalidate caches.
_BATCH_SIZE, _WORKER_COUNT = 8, 2  # One batch alone leaves CPU cores idle.
Extractor = Callable[[np.ndarray], Array]
ImageReader = Callable[[np.ndarray], Iterable[Image]]  # From record indices.


def create_extractor(feature: Feature) -> Extractor:
    """Returns a compiled function from a batch of uint8 RGB images to L2-normalized features."""
    stages, variables = deep.load_backbone(feature) if isinstance(feature, Deep) else (None, None)

    def extract_features(variables: PyTree, images: Array) -> Array:
        if isinstance(feature, Deep):
            assert stages is not None
            return deep.pool_stripes(stages(variables, images / 255), feature)
        pixels = images.transpose(0, 3, 1, 2).astype(jnp.float32)
        retinex_pixels = jax.vmap(lomo.apply_retinex)(pixels) if feature.retinex else pixels
        compute_histograms = lomo.compute_lomo if feature.kind == "lomo" else stripes.compute_elomo
        return jax.vmap(compute_histograms)(pixels, retinex_pixels)

    # A GPU would otherwise multiply in TensorFloat-32, and its features would differ from a CPU's.
    compiled = jax.jit(jax.default_matmul_precision("highest")(extract_features))
    if feature.mirror:
        return lambda x: unit(compiled(variables, x) + compiled(variables, x[:, :, ::-1]))
    return lambda x: compiled(variables, x)


def _extract_in_batches(
    feature: Feature, extract_features: Extractor, read_images: ImageReader, indices: np.ndarray
) -> np.ndarray:
    size = lomo.SIZE if isinstance(feature, Histograms) else feature.size

    def extract_batch(start: int) -> np.ndarray:
        batch_indices = indices.take(start + np.arange(_BATCH_SIZE), mode="clip")
        return np.asarray(extract_features(resize_images(read_images(batch_indices), size)))

    first_batch = extract_batch(0)  # Compiles before the threads start.
    starts = range(_BATCH_SIZE, len(indices), _BATCH_SIZE)
    with ThreadPoolExecutor(_WORKER_COUNT) as pool:
        batches = pool.map(extract_batch, starts)
        progress_bar = tqdm(batches, feature.kind, len(starts), unit="batch", disable=None, delay=2)
        return np.concatenate([first_batch, *progress_bar])[: len(indices)]


def compute_features(
    feature: Feature, dataset: ImageDataset, indices: np.ndarray
) -> Float[np.ndarray, "images features"]:
    return _extract_in_batches(feature, create_extractor(feature), dataset.read_payloads, indices)


def _load_or_compute_features(
    feature: Feature, dataset: ImageDataset, indices: np.ndarray, cache_directory: Path
) -> np.ndarray:
    settings = feature.model_dump(exclude={"weight", "weights"})
    cache_key = _CACHE_VERSION, dataset.digest, indices.tolist(), settings
    digest = hashlib.sha256(repr(cache_key).encode())
    if isinstance(feature, Deep):
        if (normalization := pretrained.read_normalization(feature.weights)) != pretrained.IMAGENET:
            digest.update(repr(normalization).encode())
        with pretrained.resolve_weights_path(feature.weights).open("rb") as weights:
            hashlib.file_digest(weights, lambda: digest)
    cache_path = cache_directory / f"{feature.kind}-{digest.hexdigest()[:16]}.npy"
    if not cache_path.exists():
        create_private_directory(cache_directory)
        with filelock.FileLock(cache_directory / f".{cache_path.stem}.lock", mode=0o600):
            if not cache_path.exists():
                values = compute_features(feature, dataset, indices)
                with atomic_write(cache_path) as temporary_path:
                    np.save(temporary_path, values)
    with wrap_read_errors(cache_path, "Delete it to recompute the features."):
        return np.load(cache_path, mmap_mode="r")


def _concatenate_weighted(features: Sequence[Feature], blocks: Sequence[np.ndarray]) -> np.ndarray:
    weight_norm = sum(feature.weight**2 for feature in features) ** 0.5
    pairs = zip(features, blocks, strict=True)
    return np.hstack([block * (feature.weight / weight_norm) for feature, block in pairs])


def extract_cached_features(
    features: Sequence[Feature], dataset: ImageDataset, indices: np.ndarray, cache_directory: Path
) -> Float[np.ndarray, "images features"]:
    """Returns the weighted, concatenated `features` of the records at `indices`, L2-normalized."""
    blocks = [_load_or_compute_features(f, dataset, indices, cache_directory) for f in features]
    return _concatenate_weighted(features, blocks)


def create_joint_extractor(features: Sequence[Feature]) -> Callable[[Sequence[Image]], np.ndarray]:
    """Returns an uncached equivalent of `extract_cached_features` for arbitrary images."""
    extractors = [(feature, create_extractor(feature)) for feature in features]

    def extract_features(images: Sequence[Image]) -> np.ndarray:
        read_images, indices = partial(map, images.__getitem__), np.arange(len(images))
        blocks = [_extract_in_batches(*pair, read_images, indices) for pair in extractors]
        return _concatenate_weighted(features, blocks)

    return extract_features

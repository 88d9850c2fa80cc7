"""RGB images of shape (batch, height, width, 3), in [0, 1]."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8
from PIL import Image

from gait_jax.data import crops, viewpoints
from gait_jax.data.augmentation import augment_image
from gait_jax.data.dataset import ImageDataset, Split, SplitDataset, decode_rgb
from gait_jax.data.inputs import Block, InputSpec, batch_frames, stack_block
from gait_jax.data.loaders import SampledLoader
from gait_jax.data.sampling import Batch, ImageSampling, SampledIndices, SamplingIndex
from gait_jax.nn.layers import get_device_shard


class ImageLoader(SampledLoader):
    """Serves the records at `indices`, with the viewpoint labels `views`.

    An example of a tracklet is one of its images, drawn uniformly.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        indices: np.ndarray,
        views: np.ndarray,
        settings: ImageSampling,
        input_spec: "ImageInput",
        max_resident_bytes: float,
    ) -> None:
        order, ones = np.argsort(dataset.identities[indices], kind="stable"), np.ones_like(indices)
        self._dataset, self._indices, self._input_spec = dataset, indices[order], input_spec
        identities, lengths = dataset.identities[self._indices], dataset.lengths[self._indices]
        super().__init__(settings, identities, ones, views[order], lengths, ones)
        self._augment = functools.partial(augment_image, settings=settings.augment)
        self._resident_shape = (int(lengths.sum()), *input_spec.get_example_shape())
        self.is_streaming = math.prod(self._resident_shape) > max_resident_bytes

    def _sample_indices(self, index: SamplingIndex, key: Array) -> SampledIndices:
        """Sets `start` to the index of each example's image within its record."""
        sampled = super()._sample_indices(index, key)
        lengths = jnp.asarray(index.length)[sampled.example]
        frame_key = jax.random.fold_in(key, 4)  # `sample_indices` splits the same key in four.
        return sampled._replace(start=jax.random.randint(frame_key, lengths.shape, 0, lengths))

    def _read_resident(self) -> dict[str, Any]:
        pixels = np.empty(self._resident_shape, np.uint8)
        records = self._dataset.read_encoded_frames(self._indices)
        for row, encoded_image in zip(pixels, itertools.chain.from_iterable(records), strict=True):
            row[:] = self._input_spec.resize_images([decode_rgb(encoded_image)])[0]
        offsets = np.cumsum(self._index.length, dtype=np.int32) - self._index.length
        return {"index": self._index, "pixels": pixels, "offsets": offsets}

    def _read_streamed(self, sampled: SampledIndices) -> dict[str, Any]:
        records = self._dataset.read_encoded_frames(self._indices[np.ravel(sampled.example)])
        pairs = zip(records, np.ravel(sampled.start), strict=True)
        pixels = self._input_spec.resize_images(decode_rgb(frames[i]) for frames, i in pairs)
        return {"pixels": pixels.reshape(-1, 2, *pixels.shape[1:])}

    def draw_batch(self, data: dict[str, Any], key: Array, step: Array) -> Batch:
        sampled = jax.tree.map(get_device_shard, self._sample_indices(data["index"], key))
        keys = jax.vmap(jax.random.split)(sampled.augment_key)
        views = data["index"].view[sampled.example]

        def draw_images(column: int) -> Array:
            if self.is_streaming:
                pixels = data["pixels"][:, column]
            else:
                rows = data["offsets"][sampled.example] + sampled.start
                pixels = data["pixels"][rows[:, column]]
            return jax.vmap(self._augment)(pixels / 255, keys[:, column])

        images, partners = draw_images(0), draw_images(1)
        return Batch(images, sampled.identity, views[:, 0], partners, views[:, 1], step)


@dataclass(frozen=True)
class ImageInput(InputSpec):
    """Images scaled to `size`. `viewpoint_table` labels the training images, if it is given."""

    size: tuple[int, int]
    viewpoint_table: Path | None = None
    resampling: Image.Resampling = Image.Resampling.BICUBIC

    def resize_images(self, images: Iterable[Image.Image]) -> UInt8[np.ndarray, "n h w 3"]:
        return crops.resize_images(images, self.size, self.resampling)

    def encode(self, payloads: Sequence[Any]) -> list[Block]:
        return stack_block(self.resize_images(payloads))

    def read(self, data: SplitDataset, indices: np.ndarray) -> list[Block]:
        """Returns one image per record: of a tracklet, the middle one."""
        encoded_images = (data.dataset.encoded_images[index] for index in indices)
        return stack_block(self.resize_images(map(decode_rgb, encoded_images)))

    def read_in_chunks(self, data: SplitDataset, indices: np.ndarray) -> Iterator[Block]:
        """Yields every image of each record. A long tracklet spans several blocks."""
        records = data.dataset.read_encoded_frames(indices)
        for positions, encoded_images in batch_frames(records, self.records_per_read):
            yield Block(positions, self.resize_images(map(decode_rgb, encoded_images)))

    def preprocess(self, arrays: Array) -> Array:
        return arrays / 255

    def create_loader(self, data: SplitDataset, split: Split, settings: Any) -> ImageLoader:
        views = np.zeros_like(split.train)
        if self.viewpoint_table:
            labels = [data.dataset.labels[index] for index in split.train]
            views = viewpoints.read_viewpoints(self.viewpoint_table, data.name, labels)
        max_bytes = settings.resident_gib * 2**30
        return ImageLoader(data.dataset, split.train, views, settings, self, max_bytes)

    def get_example_shape(self, train_settings: Any = None) -> tuple[int, ...]:
        return (*self.size, 3)

    def get_export_signature(self) -> tuple[Sequence[tuple[str, str]], Callable[..., Array]]:
        height, width = self.size
        return [(f"batch, {height}, {width}, 3", "float32")], lambda image: jnp.round(255 * image)

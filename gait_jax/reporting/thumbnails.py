"""Dataset records as thumbnails for the report."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

from PIL import Image

from gait_jax.data.crops import encode_png
from gait_jax.data.dataset import Dataset
from gait_jax.data.records import Label
from gait_jax.evaluation.evaluator import Example


class Tile(NamedTuple):
    """`outcome` and `caption` are those of an `Example`."""

    label: Label
    image_uri: str
    outcome: str
    caption: str


TileRows = dict[str, list[list[Tile]]]


def encode_data_uri(subtype: str, image: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(image).decode()}"


def encode_png_uri(image: Image.Image) -> str:
    return encode_data_uri("png", encode_png(image))


def render_examples(dataset: Dataset, examples: Mapping[str, list[list[Example]]]) -> TileRows:
    def render_tile(example: Example) -> Tile:
        index, outcome, caption = example
        image_uri = encode_png_uri(dataset.read_thumbnail(index))
        return Tile(dataset.labels[index], image_uri, outcome, caption)

    return {name: [list(map(render_tile, row)) for row in rows] for name, rows in examples.items()}

"""Renders a video's extracted sequences as one image, for visual inspection."""

import numpy as np
from PIL import Image, ImageDraw

from gait_jax.data.silhouettes import SIZE, compute_template
from gait_jax.recognition.video.sequences import VideoSequence

_MASK_COUNT = 12  # Per sequence.
_MAX_ROWS = 100  # More rows would make the image too tall for image viewers.
_CAPTION_HEIGHT = 18  # In pixels.
_WIDTH, _ROW_HEIGHT = SIZE * (_MASK_COUNT + 2), _CAPTION_HEIGHT + SIZE
_BACKGROUND_COLOR = "#303030"


def _render_row(name: str, sequence: VideoSequence) -> Image.Image:
    row = Image.new("RGB", (_WIDTH, _ROW_HEIGHT), _BACKGROUND_COLOR)
    time_span = f"{sequence.start:.1f} to {sequence.end:.1f} s"
    caption = f"{name}:  {time_span},  {len(sequence.frames)} frames"
    ImageDraw.Draw(row).text((4, 1), caption, "white", font_size=13)
    indices = np.linspace(0, len(sequence.frames) - 1, _MASK_COUNT).round().astype(int)
    masks = sequence.frames[indices]
    for column, tile in enumerate([sequence.thumbnail, compute_template(sequence.frames), *masks]):
        left = column * SIZE + (SIZE - tile.shape[1]) // 2
        row.paste(Image.fromarray(tile), (left, _CAPTION_HEIGHT))
    return row


class ContactSheet:
    """One row per sequence: a color thumbnail, the GEI, and evenly spaced masks."""

    def __init__(self) -> None:
        self._rows: list[Image.Image] = []
        self._sequence_count = 0

    def add_sequence(self, name: str, sequence: VideoSequence) -> None:
        self._sequence_count += 1
        if len(self._rows) < _MAX_ROWS:
            self._rows.append(_render_row(name, sequence))

    def render_image(self) -> Image.Image:
        footer_top = len(self._rows) * _ROW_HEIGHT
        sheet = Image.new("RGB", (_WIDTH, footer_top + _CAPTION_HEIGHT), _BACKGROUND_COLOR)
        for index, row in enumerate(self._rows):
            sheet.paste(row, (0, index * _ROW_HEIGHT))
        footer = f"Sequences shown: {len(self._rows)} of {self._sequence_count}"
        ImageDraw.Draw(sheet).text((4, footer_top + 1), footer, "white", font_size=13)
        return sheet

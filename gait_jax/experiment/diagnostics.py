"""The images that a trained model generates: other views, appearance swaps and attention maps."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gait_jax.data import crops, files, silhouettes
from gait_jax.data.dataset import SplitDataset
from gait_jax.data.loading import load_dataset
from gait_jax.errors import UserError
from gait_jax.evaluation import translation
from gait_jax.model.files import open_model
from gait_jax.model.trained import Model
from gait_jax.reporting import sheets

_log = logging.getLogger(__name__)
_MAX_IMAGES = 32  # The grid of swaps grows with the square of this.
_REPORTED_IDENTITIES = 8


def _draw_views(model: Model, templates: np.ndarray, data: SplitDataset | None) -> Image.Image:
    """Draws each GEI from every view, beside its real views if it is a record of `data`."""
    assert model.method.translate is not None
    views, preprocess = model.origin.views, model.compile(lambda variables, inputs: inputs)
    indices, target_views = np.indices((len(templates), len(views))).reshape(2, -1)
    inputs = preprocess(templates)
    generated = model.compile(model.method.translate)(templates[indices], target_views)
    real = np.full((len(templates), len(views), *inputs.shape[1:]), np.nan)
    if data is not None and (dataset := data.dataset).view_names == views:
        sums = dataset.templates.sum(axis=(1, 2))
        for row, template in zip(real, templates, strict=True):
            candidates = np.flatnonzero(sums == template.sum())
            copies = candidates[(dataset.templates[candidates] == template).all((1, 2))]
            for records in translation.find_real_views(dataset, copies):
                row[records >= 0] = preprocess(dataset.templates[records[records >= 0]])
    return sheets.draw_view_sheet(views, inputs, generated.reshape(*real.shape[:-1], -1), real)


def _draw_appearance(model: Model, pixels: np.ndarray) -> dict[str, Image.Image]:
    """Returns the sheets of appearance swaps and of attention maps, by title."""
    method, images, by_title = model.method, pixels / 255, {}
    if (swap := method.swap) is not None:
        rows, columns = np.indices((len(pixels), len(pixels))).reshape(2, -1)
        preprocess = model.input_spec.preprocess
        run_swap = model.compile(lambda v, sources, targets: swap(v, sources, preprocess(targets)))
        swapped = run_swap(pixels[rows], pixels[columns]).reshape(len(pixels), *pixels.shape)
        by_title["Appearance swaps"] = sheets.draw_swap_sheet(images, swapped)
    if maps := {name: model.compile(f)(pixels) for name, f in method.attention.items()}:
        by_title["Attention maps"] = sheets.draw_attention_sheet(images, maps)
    return by_title


def compute_pixel_errors(model: Model, data: SplitDataset) -> dict[str, float]:
    """Returns the `l1/` metrics of a method that converts views, and none for other methods."""
    if model.method.translate is None:
        return {}
    preprocess, convert = (
        partial(model.apply_to_records, model.compile(function), data)
        for function in (lambda variables, inputs: inputs, model.method.translate)
    )
    return translation.compute_pixel_errors(data.dataset, data.splits[0], preprocess, convert)


def draw_report_sheets(model: Model, data: SplitDataset) -> dict[str, Image.Image]:
    """Returns, by title, the sheets that the method can draw of some probes."""
    method, dataset, split = model.method, data.dataset, data.splits[0]
    if method.translate is not None:
        probe_sets = enumerate(split.probes.values())
        indices = [probes[len(probes) * (index % 4 + 1) // 5] for index, probes in probe_sets]
        return {"Generated views": _draw_views(model, dataset.templates[indices], data)}
    if not method.swap and not method.attention:
        return {}
    _, first_indices = np.unique(dataset.identities[split.probe_indices], return_index=True)
    stride = max(len(first_indices) // _REPORTED_IDENTITIES, 1)
    selected = split.probe_indices[first_indices[::stride][:_REPORTED_IDENTITIES]]
    (block,) = model.input_spec.read(data, selected)
    return _draw_appearance(model, block.arrays)


def _read_each(read: Callable[[Path], Any], paths: Sequence[Path], errors: list[str]) -> list[Any]:
    """Appends the message for each unreadable path to `errors`. Raises if none is readable."""
    values = []
    for path in paths:
        try:
            values.append(read(path))
        except UserError as error:
            errors.append(str(error))
    if not values:
        raise UserError("\n".join(errors))
    return values


def translate(workdir: Path, inputs: Sequence[Path]) -> tuple[Image.Image, list[str]]:
    """Returns the sheet of the readable `inputs`, and an error message for each other input."""
    model, errors = open_model(workdir), list[str]()
    config, method = model.config, model.method
    if method.swap or method.attention:
        groups = _read_each(lambda path: crops.list_image_files([path]), inputs, errors)
        if len(paths := [path for group in groups for path in group]) > _MAX_IMAGES:
            raise UserError(f"{len(paths)} images were given, but the limit is {_MAX_IMAGES}.")
        (block,) = model.input_spec.encode(_read_each(crops.read_crop, paths, errors))
        return sheets.stack_sheets(list(_draw_appearance(model, block.arrays).values())), errors
    if method.translate is None:
        raise UserError(f"{workdir} is a {config.method.name} model, which generates no images.")
    sequences = _read_each(files.read_single_sequence, inputs, errors)
    templates = np.stack([silhouettes.compute_template(frames) for frames in sequences])
    try:
        data = load_dataset(config.data, model.origin.data_folder)
    except UserError as error:
        data = None
        _log.info("The real views are not shown. %s", error)
    return _draw_views(model, templates, data), errors

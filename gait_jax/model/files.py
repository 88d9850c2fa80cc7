"""Reads a trained model from a workdir or a .safetensors file, and writes the latter."""

import hashlib
import json
import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from gait_jax.caller_state import preserve_caller_state
from gait_jax.errors import UserError, wrap_read_errors
from gait_jax.evaluation.verification import Calibration
from gait_jax.model.config import validate_config
from gait_jax.model.trained import Model
from gait_jax.model.workdir import Origin, Workdir
from gait_jax.storage import FORMAT_VERSION, RESTORE_HINT, read_json, require_format

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "models"
SUFFIX = ".safetensors"
# The `Origin.dataset` of an imported model. `start_from` passes it on in `earlier_people`.
UNKNOWN_DATASET = "<unknown>"
_REMEDY = (
    f"It is damaged, or is not from `gait-jax export --out MODEL{SUFFIX}`. "
    "`gait-jax import` converts the checkpoints of other toolkits."
)
_RECORD = "record"  # The one tensor that is JSON text. The others are named by their paths.
_INPUT_STATE = "span"  # The first path component of the input spec's state.


def is_classifier(network: str) -> bool:
    """A classifier is used in training only, and is specific to the training identities."""
    return network.endswith("classifier")


def open_model(model: str | os.PathLike[str]) -> Model:
    """Opens a shipped model (by its name, as a string), a workdir or a .safetensors file."""
    shipped = {file.stem: file for file in SHIPPED_DIRECTORY.glob(f"*{SUFFIX}")}
    path = shipped.get(model, Path(model).expanduser())  # type: ignore[arg-type]
    if path.is_file():
        # Only the header is read here, so a large file of another kind is rejected quickly.
        with wrap_read_errors(path, _REMEDY), safetensors.safe_open(path, "numpy") as file:
            file.get_slice(_RECORD)
        return deserialize_model(path.read_bytes(), path)
    if not path.exists():
        raise UserError(
            f"There is no model {model}. Give a workdir, an exported {SUFFIX} file, or the "
            f"name of a shipped model: {', '.join(shipped)}."
        )
    return _read_workdir(Workdir(path))


@preserve_caller_state()
def _read_workdir(workdir: Workdir) -> Model:
    # Importing orbax takes as long as identifying a sequence with an exported model.
    from gait_jax.training.checkpoints import Checkpoints

    config, origin = workdir.read()
    variables, progress = Checkpoints(workdir.path / "checkpoints").restore_variables()
    input_spec = config.create_input_spec().restore_state(workdir.read_input_state())
    with wrap_read_errors(details := workdir.path / "details.json", RESTORE_HINT):
        values = read_json(details).get("calibration", {}) if details.exists() else {}
        calibration = Calibration(**values) if values.pop("step", None) == progress.step else None
    return Model(config, origin, variables, input_spec, progress, calibration)


def deserialize_model(content: bytes, source: Path) -> Model:
    with wrap_read_errors(source, _REMEDY):
        arrays = safetensors.numpy.load(content)
        record = json.loads(arrays.pop(_RECORD).tobytes())
        require_format(source, record["format"])
        config = validate_config(record["config"], str(source))
        variables = unflatten_dict({tuple(json.loads(name)): x for name, x in arrays.items()})
        input_spec = config.create_input_spec().restore_state(variables.pop(_INPUT_STATE, None))
        calibration = record["calibration"] and Calibration(*record["calibration"])
        origin = Origin.parse(record["origin"])
        return Model(config, origin, variables, input_spec, calibration=calibration)


def _collect_arrays(model: Model) -> dict[str, np.ndarray]:
    tree = model.variables | {_INPUT_STATE: dict(model.input_spec.get_state() or {})}
    leaves = sorted(flatten_dict(tree).items())
    return {json.dumps(p): np.asarray(x, order="C") for p, x in leaves if not is_classifier(p[0])}


def serialize_model(model: Model) -> bytes:
    """Omits the classifiers, and the paths of files that were used in training only."""
    paths = {"start_from": True, "data": {"viewpoints"}, "method": {"teacher": {"workdir"}}}
    record = {
        "format": FORMAT_VERSION,
        "config": model.config.model_dump(mode="json", exclude=paths),  # type: ignore[arg-type]
        "origin": asdict(replace(model.origin, overrides={}, data_folder=None)),
        "calibration": model.calibration,
    }
    text = np.frombuffer(json.dumps(record).encode(), np.uint8)
    return safetensors.numpy.save(_collect_arrays(model) | {_RECORD: text})


def anonymize_model(model: Model) -> Model:
    """Removes the names and the fingerprints of the training data."""
    blank_names = [""] * len(model.origin.people)
    origin = replace(model.origin, people=blank_names, earlier_people={}, fingerprint_sample=[])
    return replace(model, origin=origin)


def compute_model_signature(model: Model) -> tuple[object, ...]:
    """Returns a value that is equal for two models if they compute the same features."""
    weights = hashlib.sha256(safetensors.numpy.save(_collect_arrays(model))).digest()
    data = model.config.data.model_dump(include={"size", "clips"})
    return weights, data, model.config.method.model_dump(exclude={"teacher"})

"""The gallery of enrolled identities: enrollment, calibration and open-set identification."""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gait_jax.errors import UserError, find_nearest_name, require_number
from gait_jax.evaluation import verification
from gait_jax.evaluation.verification import Calibration, Entries
from gait_jax.recognition import coverage, names
from gait_jax.recognition.decision import DecisionRule
from gait_jax.recognition.matches import (
    Candidate,
    Match,
    OnError,
    create_thumbnail,
    find_nearest_identities,
    raise_error,
)
from gait_jax.recognition.store import FEATURE_DTYPE, Database, decode_features, open_transaction

if TYPE_CHECKING:
    from gait_jax.recognition.embedding import Embedder
    from gait_jax.recognition.inputs import Inputs

_log = logging.getLogger(__name__)


class _Probe(NamedTuple):
    name: str
    thumbnail: bytes
    features: np.ndarray
    sensitivity: float


def _read_probes(embedder: "Embedder", inputs: "Inputs", on_error: OnError) -> Iterator[_Probe]:
    for block, features in embedder.embed_in_blocks(inputs, on_error):
        contents = [observation.content for observation in block]
        sensitivities = coverage.measure_sensitivity(embedder, contents, features).tolist()
        for observation, *values in zip(block, features, sensitivities, strict=True):
            yield _Probe(observation.name, create_thumbnail(observation), *values)


def _read_candidate(database: Database, distance: float, name: str, row_id: int) -> Candidate:
    query = "SELECT picture FROM entries WHERE rowid = ?"
    return Candidate(name, distance, database.read_value(query, row_id))


def _find_rejection_reason(
    rule: DecisionRule, probe: _Probe, candidates: list[Candidate], is_gait: bool
) -> str | None:
    nearest, key = candidates[0], names.get_name_key(candidates[0].name)
    distances = (other.distance for other in candidates if names.get_name_key(other.name) != key)
    defects = (coverage.find_defect(entry.thumbnail, is_gait) for entry in (probe, nearest))
    second_distance, defect = next(distances, None), next(filter(None, defects), None)
    return rule.find_rejection_reason(nearest.distance, second_distance, probe.sensitivity, defect)


def _fit_calibration(database: Database, part_count: int) -> Calibration | None:
    row_ids, labels = zip(*database.execute("SELECT rowid, name FROM entries"), strict=True)
    identities = np.unique(list(map(names.get_name_key, labels)), return_inverse=True)[1]
    indices = verification.sample_gallery_indices(identities)
    query = "SELECT features FROM entries WHERE rowid = ?"
    blobs = [database.read_value(query, row_ids[index]) for index in indices]
    features = decode_features(blobs).reshape(len(blobs), part_count, -1)
    return verification.fit_calibration(Entries(features, identities[indices], indices))


def _read_entries(
    embedder: "Embedder", inputs: "Inputs", on_error: OnError
) -> list[tuple[str, bytes, bytes, bytes]]:
    """Returns the source, digest, features and thumbnail of each input that can be enrolled."""
    entries, rejected_videos = [], set()
    for observation, features in embedder.embed_each(inputs, on_error):
        source, thumbnail = observation.name, create_thumbnail(observation)
        video = source.rpartition(" (")[0] if observation.is_from_video else None  # No time span.
        if observation.overlapping_name and video not in rejected_videos:
            rejected_videos.add(video)
            message = (
                f"The sequences {observation.overlapping_name} and {source} overlap in time. Split "
                "the video with `gait-jax silhouettes`, and enroll the directory of one sequence."
            )
            on_error(UserError(message))
        elif coverage.find_defect(thumbnail, embedder.is_gait) == "low_contrast":
            on_error(UserError(f"{source} is blank or too dark to be enrolled."))
        else:
            digest = hashlib.sha256(observation.content.tobytes()).digest()
            feature_bytes = features.astype(FEATURE_DTYPE).tobytes()
            entries.append((video, (source, digest, feature_bytes, thumbnail)))
    return [entry for video, entry in entries if video not in rejected_videos]


class Gallery:
    """The gallery database at `path`. The first `enroll` creates it and stores the model in it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise UserError(f"path is {path!r}, but must be the path of a gallery file.")
        self.path = Path(path).expanduser()
        self._cached_embedder: tuple[bytes, Embedder] | None = None

    def _load_embedder(self, database: Database) -> "Embedder":
        # Deferred imports: `people` and `forget` do not need JAX.
        from gait_jax.model.files import deserialize_model
        from gait_jax.recognition.embedding import Embedder

        (model_bytes,) = database.execute("SELECT file FROM model").fetchone()
        if self._cached_embedder is None or self._cached_embedder[0] != model_bytes:
            self._cached_embedder = model_bytes, Embedder(deserialize_model(model_bytes, self.path))
        return self._cached_embedder[1]

    def load_model(self) -> "Embedder":
        with open_transaction(self.path) as database:
            return self._load_embedder(database)

    def people(self) -> dict[str, int]:
        """Returns the entry count of each enrolled name."""
        with open_transaction(self.path) as database:
            return dict(database.execute("SELECT name, count(*) FROM entries GROUP BY name"))

    def enroll(
        self,
        name: str,
        inputs: "Inputs",
        model: str | os.PathLike[str] | None = None,
        *,
        on_error: OnError | None = None,
    ) -> int:
        """Adds the sequences or images in `inputs`. Returns the number of new entries.

        Args:
            model: As for `gait_jax.load`. A new gallery requires it, and stores a copy.
            on_error: Receives the `UserError` of each invalid input, which is then skipped. By
                default the error is raised, and nothing is added.
        """
        from gait_jax.model.files import anonymize_model, compute_model_signature, serialize_model
        from gait_jax.recognition.embedding import load

        name, on_error = names.clean_name(name), raise_error if on_error is None else on_error
        if model is None and not self.path.exists():
            raise UserError(f"Creating {self.path} requires a model, such as --model walkers.")
        embedder = self.load_model() if model is None else load(model)
        if not (entries := _read_entries(embedder, inputs, on_error)):
            return 0

        with open_transaction(self.path, create=True) as database:
            if not database.read_value("SELECT count(*) FROM model"):
                model_bytes = serialize_model(anonymize_model(embedder.model))
                database.execute("INSERT INTO model VALUES (?)", [model_bytes])
            stored_model = self._load_embedder(database).model
            if compute_model_signature(stored_model) != compute_model_signature(embedder.model):
                raise UserError(
                    f"{self.path} stores features of another model, {stored_model.origin.name}. "
                    "Omit --model to use that model, or create a new gallery."
                )
            name, added_count = names.resolve_spelling(name, database.list_names()), 0
            for source, digest, features, thumbnail in entries:
                query = "SELECT name FROM entries WHERE digest = ?"
                if (duplicate := database.read_value(query, digest)) is None:
                    row = digest, name, features, thumbnail
                    database.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", row)
                    added_count += 1
                elif names.get_name_key(duplicate) != names.get_name_key(name):
                    on_error(UserError(f"{source} is already enrolled as {duplicate}."))
            return added_count

    def forget(self, name: str) -> int:
        """Deletes the entries of every spelling of `name`. Returns the number deleted."""
        names.require_string(name)
        with open_transaction(self.path, write=True) as database:
            enrolled, key = database.list_names(), names.get_name_key(name)
            if not (spellings := [[n] for n in enrolled if names.get_name_key(n) == key]):
                hint = f"; did you mean {find_nearest_name(name, enrolled)}?" if enrolled else "."
                raise UserError(f"{self.path} has no identity named {name!r}{hint}")
            # The threshold would otherwise rise as the identity count falls.
            peak_count = database.read_peak_count()
            database.execute("DROP TABLE IF EXISTS peak")
            database.execute("CREATE TABLE peak (identity_count INTEGER NOT NULL)")
            database.execute("INSERT INTO peak VALUES (?)", [peak_count])
            statement = "DELETE FROM entries WHERE name = ?"
            deleted_count = database.executemany(statement, spellings).rowcount
            database.commit()
            database.execute("VACUUM")  # Removes free pages and gaps in the row IDs.
            return deleted_count

    def calibrate(self) -> None:
        """Sets the threshold from the distances between this gallery's identities."""
        with open_transaction(self.path, write=True) as database:
            if (identity_count := database.count_identities()) < verification.MIN_IDENTITIES:
                raise UserError(
                    f"Calibration requires at least {verification.MIN_IDENTITIES} identities; "
                    f"{self.path} has {identity_count}."
                )
            database.execute("DROP TABLE IF EXISTS peak")
            database.execute("DELETE FROM calibration")
            calibration = _fit_calibration(database, self._load_embedder(database).model.part_count)
            database.execute("INSERT INTO calibration VALUES (?, ?)", calibration or ())

    def _read_rule(self, database: Database, false_accepts: float) -> DecisionRule:
        require_number("false_accepts", false_accepts, 0, 1)
        if false_accepts in (0, 1):
            raise UserError(f"false_accepts is {false_accepts}, but must be above 0 and below 1.")
        if not (identity_count := database.count_identities()):
            raise UserError(f"The gallery {self.path} is empty. Run `gait-jax enroll` first.")
        row = database.execute("SELECT mean, deviation FROM calibration").fetchone()
        calibration = Calibration(*row) if row else self._load_embedder(database).model.calibration
        peak_count = database.read_peak_count()
        return DecisionRule(calibration, float(false_accepts), identity_count, peak_count)

    def threshold(self, false_accepts: float = 0.01) -> float:
        """Returns the rejection distance for `false_accepts`, or 0 without a calibration."""
        with open_transaction(self.path) as database:
            return self._read_rule(database, false_accepts).threshold

    def find_matches(
        self,
        inputs: "Inputs",
        false_accepts: float = 0.01,
        top: int = 5,
        *,
        on_error: OnError | None = None,
    ) -> list[Match]:
        """Returns the results of `identify` as `Match` records, which include thumbnails."""
        require_number("top", top, 1, integer=True)
        on_error = raise_error if on_error is None else on_error
        if not self.threshold(false_accepts):
            _log.warning(
                "This model has no calibration, so every probe is rejected. Run "
                "`gait-jax calibrate` on a gallery of at least %d identities.",
                verification.MIN_IDENTITIES,
            )
        embedder = self.load_model()
        if not (probes := list(_read_probes(embedder, inputs, on_error))):
            return []
        with open_transaction(self.path) as database:
            rule, matches = self._read_rule(database, false_accepts), []
            # Includes a second identity even if all duplicate spellings rank before it.
            candidate_count = max(top, 2 + len(database.list_names()) - rule.identity_count)
            features = np.stack([probe.features for probe in probes])
            batches = database.read_entry_batches()
            rankings = find_nearest_identities(features, batches, candidate_count)
            for probe, ranking in zip(probes, rankings, strict=True):
                candidates = [_read_candidate(database, *neighbor) for neighbor in ranking]
                reason = _find_rejection_reason(rule, probe, candidates, embedder.is_gait)
                matches.append(
                    Match(probe.name, probe.thumbnail, rule.threshold, candidates[:top], reason)
                )
            return matches

    def identify(
        self,
        inputs: "Inputs",
        false_accepts: float = 0.01,
        top: int = 5,
        *,
        on_error: OnError | None = None,
    ) -> list[dict[str, Any]]:
        """Returns `input`, `name`, `reason`, `threshold` and `candidates` for each probe.

        For a rejected probe, `name` is None and `reason` gives the cause.

        Args:
            false_accepts: The target false accept rate of impostor probes.
            top: The number of candidates to list, nearest first.
            on_error: Receives the `UserError` of each invalid input, which is then skipped. By
                default the error is raised.
        """
        matches = self.find_matches(inputs, false_accepts, top, on_error=on_error)
        return [match.to_dict() for match in matches]

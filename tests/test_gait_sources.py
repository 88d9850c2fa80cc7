"""Gait3D, GREW, SUSTech1K, CCPG and partition files, on generated trees."""

import csv
import json
import pickle
import zlib
from itertools import product

import numpy as np
import pytest
import tensorflow_datasets as tfds

import gait_jax
import gait_jax.datasets
from gait_jax.data import silhouettes
from gait_jax.data.dataset import ImageDataset
from gait_jax.data.loading import load_dataset
from gait_jax.data.partitions import Partition, read_partition
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import ccpg, grew, load_source, sustech1k, trees
from gait_jax.errors import UserError
from gait_jax.evaluation.challenge_evaluator import format_submission
from gait_jax.evaluation.conditions_evaluator import evaluate_conditions
from gait_jax.evaluation.evaluator import EmbeddedSplit, EvaluationSettings, MatchingRule
from tests.samples import render_walker_masks, save_frames

FRAMES = silhouettes.align_masks(render_walker_masks(frames=2)).frames


def create_frames(name):
    """Returns aligned frames whose torso pixels depend on `name`."""
    frames = FRAMES.copy()
    frames[:, 20:22, 31:33] = np.frombuffer(zlib.crc32(name.encode()).to_bytes(4), "u1").reshape(
        2, 2
    )
    return frames


def write_tree(root, paths):
    """Writes a pickle at each of `paths` that has that extension, and else a directory of masks."""
    for path in paths:
        if path.endswith(".pkl"):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(pickle.dumps(create_frames(path)))
        else:
            save_frames(root / path, create_frames(path))
    return root


def write_partition(path, train, test, **other_sets):
    path.write_text(json.dumps({"TRAIN_SET": train, "TEST_SET": test} | other_sets))
    return str(path)


def list_labels(dataset, indices):
    return [str(dataset.labels[index]) for index in indices]


def write_gait3d(root, path_format="{}/{}/{}/seq.pkl"):
    sequences = [
        ("camid0_videoid2", "seq0"),
        ("camid0_videoid2", "seq1"),
        ("camid33_videoid1", "seq0"),
    ]
    write_tree(root, (path_format.format(f"000{n}", *name) for n in range(5) for name in sequences))
    probes = ["0001-camid0_videoid2-seq1", "0003-camid33_videoid1-seq0"]
    write_partition(
        root / "Gait3D.json", ["0004", "0000", "0002"], ["0001", "0003"], PROBE_SET=probes
    )
    return root


@pytest.mark.parametrize("path_format", ["{}/{}/{}/seq.pkl", "Gait3D/2D_Silhouettes/{}/{}/{}"])
def test_gait3d_retrieves_listed_probes_without_camera_rule(tmp_path, path_format):
    write_gait3d(tmp_path, path_format)
    _, dataset, [split], evaluator = load_dataset(DataSettings(name="gait3d"), tmp_path)
    assert list_labels(dataset, split.probe_indices) == [
        "0001/camid0_videoid2-seq1/camid0",
        "0003/camid33_videoid1-seq0/camid33",
    ]
    assert (len(split.train), split.gallery.tolist()) == (9, [3, 5, 9, 10])
    assert (evaluator, split.camera_rule, dataset.skipped) == ("retrieval", False, [])
    [split] = load_dataset(DataSettings(name="gait3d", holdout=2), tmp_path).splits
    assert (split.train.tolist(), split.probe_indices.tolist()) == ([0, 1, 2], [6, 12])
    assert split.gallery.tolist() == [7, 8, 13, 14]


def test_gait3d_requires_partition_with_probes(tmp_path):
    write_partition(write_gait3d(tmp_path) / "Gait3D.json", ["0000"], ["0001", "0003"])
    with pytest.raises(UserError, match="requires a PROBE_SET"):
        load_dataset(DataSettings(name="gait3d"), tmp_path)
    (tmp_path / "Gait3D.json").unlink()
    with pytest.raises(UserError, match=r"lacks Gait3D\.json.*data\.partition"):
        load_dataset(DataSettings(name="gait3d"), tmp_path)


GREW_PATHS = {
    "frames": ("train/{}/{}", "test/gallery/{}/{}", "test/gallery/{}/{}", "test/probe/{}"),
    "pickles": ("{}train/00/{}/a.pkl", "{}/01/{}/a.pkl", "{}/02/{}/a.pkl", "probe/03/{}/a.pkl"),
}


def write_grew(root, form):
    train, first, second, probe = GREW_PATHS[form]
    paths = [probe.format(name) for name in ("01DdvEHX", "etaGVnWf", "1e5")]
    for identity in ("00001", "00002", "00010"):
        paths += [train.format(identity, name) for name in ("4XPn5Z28", "5TXe8svE")]
        paths += [first.format(identity, "79XJefi8"), second.format(identity, "t16VLaQf")]
    return write_tree(root, paths)


@pytest.mark.parametrize("form", GREW_PATHS)
def test_grew_separates_training_gallery_and_unlabeled_sequences(tmp_path, form, monkeypatch):
    monkeypatch.setattr(trees, "_MAX_SEQUENCES_PER_TASK", 2)
    for name in ("00001_2d_pose.txt", "00002_2d_pose.txt"):
        (tmp_path / name).touch()
    _, dataset, [split], _ = load_dataset(DataSettings(name="grew"), write_grew(tmp_path, form))
    assert {dataset.labels[i].person for i in split.train} == {
        "00001train",
        "00002train",
        "00010train",
    }
    assert [label[-8:] for label in list_labels(dataset, split.gallery)] == ["79XJefi8"] * 3
    assert [label[-8:] for label in list_labels(dataset, split.probe_indices)] == ["t16VLaQf"] * 3
    assert list_labels(dataset, split.unlabeled) == [
        "probe/01DdvEHX",
        "probe/1e5",
        "probe/etaGVnWf",
    ]
    assert [(s.source, s.number) for s in dataset.skipped] == [("00001_2d_pose.txt and others", 2)]
    assert load_dataset(DataSettings(name="grew", holdout=2), tmp_path).splits[0].unlabeled is None


def test_run_and_evaluate_write_grew_submission(tmp_path):
    root, workdir = write_grew(tmp_path / "grew", "pickles"), tmp_path / "run"
    (root / "probe/03/1e5/a.pkl").write_bytes((root / "00010/02/t16VLaQf/a.pkl").read_bytes())
    results = gait_jax.run("raw_gei_casia_b", root, workdir, {"data.name": "grew"})
    assert results["scored_on"] == "gallery"
    header, *rows = csv.reader((text := (workdir / "submission.csv").read_text()).splitlines())
    assert (header[:2], header[-1]) == (["videoId", "rank1"], "rank20")
    assert [row[0] for row in rows] == ["01DdvEHX", "1e5", "etaGVnWf"]
    assert (rows[1][1], sorted(map(int, rows[1][1:]))) == ("10", [1, 1, 2, 2, 10, 10])
    (workdir / "submission.csv").unlink()
    gait_jax.evaluate(workdir)
    assert (workdir / "submission.csv").read_text() == text


def embed_randomly(source_module, directories, partition=None):
    """Returns the dataset of `directories`, its split with features, and all distances."""
    labels = sorted(source_module.parse_label(f"/{directory}") for directory in directories)
    columns = {"encoded_images": [b""] * len(labels), "split_codes": [""] * len(labels)}
    dataset = ImageDataset(labels=labels, partition=partition, **columns)
    [split] = source_module.create_splits(dataset, DataSettings(name=""))
    rng = np.random.default_rng(0)
    features = rng.normal(size=(len(labels), 2, 4)).astype(np.float32)
    features += rng.normal(size=features.shape)[dataset.identities]
    distances = np.linalg.norm(features[:, None] - features[None], axis=-1).mean(axis=-1)
    rules = {"": MatchingRule(features.__getitem__)}
    return dataset, EmbeddedSplit(split, features.__getitem__, rules), distances


def test_submission_lists_identities_of_20_nearest_sequences():
    directories = [f"{n:05d}/0{s}/x" for n in range(1, 16) for s in (1, 2)]
    dataset, embedded, distances = embed_randomly(grew, [*directories, "probe/a", "probe/b"])
    _, *rows = csv.reader(format_submission(dataset, embedded).splitlines())
    expected = distances[30:, :30].argsort(axis=1)[:, :20] // 2 + 1
    assert [list(map(int, row[1:])) for row in rows] == expected.tolist()


def compute_cross_view_rank(dataset, distances, probes, gallery, rank):
    means = []
    for probe_view, gallery_view in product(np.unique(dataset.views), repeat=2):
        entries, is_correct = [i for i in gallery if dataset.views[i] == gallery_view], []
        for probe in (i for i in probes if dataset.views[i] == probe_view):
            nearest = sorted(entries, key=lambda index: distances[probe, index])[:rank]
            is_correct.append(dataset.identities[probe] in dataset.identities[nearest])
        means += [np.mean(is_correct)] * int(probe_view != gallery_view)
    return pytest.approx(100 * np.mean(means), abs=0.006)


def test_sustech1k_scores_overlapping_conditions():
    sequences = ("00-nm", "01-nm", "01-bg-nt", "02-cr-nt")
    directories = [
        f"{n:04d}/{s}/{v}" for n in range(12) for s in sequences for v in ("000", "270-far")
    ]
    directories.remove("0005/00-nm/000")  # This identity's probes are misses in that view.
    partition = Partition(["0000"], [f"{n:04d}" for n in range(2, 12)], [], [])
    dataset, embedded, distances = embed_randomly(sustech1k, directories, partition)
    metrics = evaluate_conditions(dataset, [embedded], EvaluationSettings()).metrics

    def select_indices(names):
        return [
            i for i, x in enumerate(dataset.labels) if x.sequence in names and x.person > "0001"
        ]

    members = {
        "nm": sequences[1:2],
        "bg": sequences[2:3],
        "nt": sequences[2:],
        "overall": sequences[1:],
    }
    assert list(embedded.split.probes) == ["nm", "bg", "cr", "nt", "overall"]
    for (name, names), rank in product(members.items(), (1, 5)):
        sets = select_indices(names), select_indices(["00-nm"])
        assert metrics[f"rank{rank}/{name}"] == compute_cross_view_rank(
            dataset, distances, *sets, rank
        )


CCPG_OUTFITS = ("U0_D0", "U0_D0_BG", "U0_D3", "U1_D0", "U1_D1", "U2_D2", "U3_D3")


def test_ccpg_scores_each_clothing_change_against_its_gallery():
    names = product(range(99, 108), CCPG_OUTFITS, ("01_0", "01_1", "10_0"))
    dataset, embedded, distances = embed_randomly(ccpg, [f"{n:03d}/{o}/{s}" for n, o, s in names])
    evaluation = evaluate_conditions(dataset, [embedded], EvaluationSettings())
    protocols = {"cl": ([0, 1], [4, 5, 6]), "up": ([6], [2]), "dn": ([3], [4]), "bg": ([1], [0])}
    assert list(evaluation.details["tables"]) == list(evaluation.examples) == list(protocols)
    indices = np.arange(len(dataset.labels)).reshape(9, 7, 3)
    np.testing.assert_array_equal(embedded.split.train, indices[0].ravel())
    for name, outfits in protocols.items():
        probes, gallery = (indices[1:, outfit_indices].ravel() for outfit_indices in outfits)
        for rank in (1, 5):
            expected = compute_cross_view_rank(dataset, distances, probes, gallery, rank)
            assert evaluation.metrics[f"rank{rank}/{name}"] == expected
        precisions = []
        for probe in probes:
            ranked = gallery[distances[probe, gallery].argsort()]
            is_match = dataset.identities[ranked] == dataset.identities[probe]
            is_match = is_match[~is_match | (dataset.views[ranked] != dataset.views[probe])]
            precisions.append(np.mean(is_match.cumsum()[is_match] / (np.flatnonzero(is_match) + 1)))
        assert evaluation.metrics[f"map/{name}"] == pytest.approx(
            100 * np.mean(precisions), abs=0.006
        )


@pytest.mark.parametrize(
    ("name", "directory", "selected", "others"),
    [
        (
            "sustech1k",
            "0000/00-nm/270-far",
            "06-270-far-Camera-Sils_aligned.pkl",
            ["02-LiDAR-PCDs_sils.pkl", "07-Camera-Sils_raw.pkl", "14-sync-Camera-Sils_aligned.pkl"],
        ),
        ("sustech1k", "0000/00-nm/000", "Sils_aligned", ["Sils_raw", "RGB_raw"]),
        ("ccpg", "000/U0_D0_BG/01_0", "01_0-aligned-sils.pkl", ["01_0-rgbs.pkl", "01_0-sils.pkl"]),
        ("ccpg", "", "CCPG_G_SIL/000/U0_D0/01_0", ["CCPG_D_MASK_FACE_SHOE/000/U0_D0/01_0"]),
        ("gait3d", "0000/camid0_videoid2/seq0", "sils-seq0.pkl", ["smpls-seq0.pkl"]),
    ],
)
def test_source_selects_silhouettes_among_modalities(tmp_path, name, directory, selected, others):
    write_tree(tmp_path / directory, [selected, *others])
    [task] = load_source(name).list_tasks(tmp_path, None)
    [record] = task.read()
    np.testing.assert_array_equal(record.frames, create_frames(selected))


def test_ambiguous_pickles_raise_user_error(tmp_path):
    write_tree(tmp_path / "000/U0_D0/01_0", ["a.pkl", "b.pkl"])
    with pytest.raises(UserError, match=r"a\.pkl, b\.pkl"):
        load_source("ccpg").list_tasks(tmp_path, None)


def test_ccpg_runs_and_is_a_tfds_builder(tmp_path, monkeypatch):
    monkeypatch.setenv("GAIT_DATA", str(tmp_path))
    names = product(("099", "100", "101"), ("U0_D0", "U0_D0_BG", "U1_D1"), ("01_0", "02_0"))
    write_tree(tmp_path / "ccpg", ("/".join((*name, "a.pkl")) for name in names))
    results = gait_jax.run("raw_gei_casia_b", None, tmp_path / "run", {"data.name": "ccpg"})
    assert {"rank1/cl", "rank1/bg", "map/cl"} <= results["metrics"].keys()
    assert "retrieval_rank1/bg" in (tmp_path / "run/report.html").read_text()
    splits = tfds.data_source("ccpg", data_dir=tmp_path / "tfds")
    conditions = {name: [x["condition"] for x in splits[name]] for name in ("probe", "gallery")}
    assert conditions["probe"] == [b"cl", b"cl", b"cl,bg", b"cl,bg"] * 2
    assert conditions["gallery"] == [b"bg", b"bg", b"cl,dn", b"cl,dn"] * 2


@pytest.fixture
def casia_b_root(tmp_path):
    names = product(("001", "002", "003", "100"), ("nm-01", "nm-05"))
    return write_tree(tmp_path / "data", (f"{i}/{sequence}/090/090.pkl" for i, sequence in names))


def test_partition_replaces_identities_and_changes_digest(casia_b_root, tmp_path):
    path = write_partition(tmp_path / "p.json", ["100", "124"], ["001", "003"])
    settings = DataSettings(name="casia_b", partition=path)
    _, dataset, [split], evaluator = load_dataset(settings, casia_b_root)
    assert (split.train.tolist(), split.gallery.tolist(), evaluator) == (
        [6, 7],
        [0, 4],
        "cross_view",
    )
    skipped = [entry[:2] for entry in dataset.skipped]
    assert skipped == [("unlisted identity", "002"), ("missing identity", "124")]
    write_partition(tmp_path / "p.json", ["002"], ["001", "003"])
    assert load_dataset(settings, casia_b_root).dataset.digest != dataset.digest


@pytest.mark.parametrize(
    ("key", "probes", "gallery"), [("PROBE_SET", [1, 2], [0, 3]), ("GALLERY_SET", [0, 3], [1, 2])]
)
def test_listed_sequences_are_scored_by_retrieval(casia_b_root, key, probes, gallery):
    names = ["001-nm-05-090", "002-nm-01-090", "002-nm-09-090"]
    write_partition(casia_b_root / "p.json", ["003"], ["001", "002"], **{key: names})
    data = load_dataset(DataSettings(name="folders", partition="p.json"), casia_b_root)
    [split] = data.splits
    assert (split.probe_indices.tolist(), split.gallery.tolist()) == (probes, gallery)
    assert data.evaluator == "retrieval"
    assert [entry.source for entry in data.dataset.skipped] == ["100", "002-nm-09-090"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"TRAIN_SET": ["1"], "TEST_SET": ["2"],}', "not valid JSON.*line 1"),
        ('[["TRAIN_SET", []], ["TEST_SET", ["2"]]]', "must have TRAIN_SET"),
        ('{"TRAIN_SET": [], "TEST_SET": ["2"], "PROBES": []}', "PROBES"),
        ('{"TRAIN_SET": [], "TEST_SET": ["2"], "TEST_SET": ["3"]}', "each once"),
        ('{"TRAIN_SET": [1], "TEST_SET": ["2"]}', "TRAIN_SET has 1, but a name is a string"),
        ('{"TRAIN_SET": "1", "TEST_SET": ["2"]}', "must be a list"),
        ('{"TRAIN_SET": ["1"], "TEST_SET": []}', "TEST_SET is empty"),
        ('{"TRAIN_SET": ["1"], "TEST_SET": ["1 "]}', "1 is in both TRAIN_SET and TEST_SET"),
    ],
)
def test_invalid_partition_raises_user_error(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_partition(tmp_path / "p.json")


def test_evaluate_on_another_dataset_drops_partition(casia_b_root, tmp_path):
    overrides = {"data.partition": write_partition(tmp_path / "p.json", ["100"], ["001", "003"])}
    gait_jax.run("raw_gei_casia_b", casia_b_root, tmp_path / "run", overrides)
    assert not json.loads((tmp_path / "run/details.json").read_text())["published"]
    results = gait_jax.evaluate(tmp_path / "run", "gait3d", write_gait3d(tmp_path / "gait3d"))
    assert results["scored_people"] == 2


def test_partition_of_another_dataset_raises_user_error(casia_b_root):
    settings = DataSettings(name="casia_b", partition="p.json")
    with pytest.raises(UserError, match=r"data\.partition is p\.json, which is not in"):
        load_dataset(settings, casia_b_root)
    write_partition(casia_b_root / "p.json", ["1"], ["2", "3"])
    with pytest.raises(UserError, match=r"no identity in the TEST_SET .* such as '2'"):
        load_dataset(settings, casia_b_root)
    with pytest.raises(ValueError, match="protocol and partition"):
        DataSettings(name="casia_b", partition="p.json", protocol="62/62")

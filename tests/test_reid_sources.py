"""MARS and MSMT17, on generated trees."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from scipy.io import savemat

import gait_jax.datasets  # noqa: F401
from gait_jax.data.loading import load_dataset
from gait_jax.data.settings import DescriptorDataSettings, RetrievalDataSettings
from gait_jax.errors import UserError

MARS, MSMT17 = RetrievalDataSettings(name="mars"), RetrievalDataSettings(name="msmt17")
# Identity, camera and frame count of each tracklet. Test tracklets 3 and 6 are the queries.
MARS_TRACKLETS = {
    "train": [(1, 1, 3), (1, 2, 2), (3, 1, 12), (3, 2, 1)],
    "test": [(-1, 1, 2), (0, 1, 2), (2, 1, 4), (2, 2, 2), (4, 1, 3), (4, 3, 2)],
}


def write_noise_image(path, size=(16, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(str(path.relative_to(path.parents[2])).encode()))
    Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)).save(path)


def write_mars(root):
    (root / "info").mkdir(parents=True)
    for subset, tracklets in MARS_TRACKLETS.items():
        names, rows = [], []
        for identity, camera, frame_count in tracklets:
            rows.append([len(names) + 1, len(names) + frame_count, identity, camera])
            prefix = f"{identity:0>4}C{camera}T0001"
            names += [f"{prefix}F{frame + 1:03d}.jpg" for frame in range(frame_count)]
        for name in names:
            write_noise_image(root / f"bbox_{subset}" / name[:4] / name)
        (root / f"info/{subset}_name.txt").write_text("\n".join(names) + "\n")
        savemat(root / f"info/tracks_{subset}_info.mat", {f"track_{subset}_info": rows})
    savemat(root / "info/query_IDX.mat", {"query_IDX": np.array([[3, 6]], np.uint16)})
    return root


@pytest.fixture
def mars_root(tmp_path):
    return write_mars(tmp_path / "mars")


def list_sequences(dataset, indices):
    return [dataset.labels[index].sequence for index in indices]


def test_mars_has_one_record_per_tracklet_and_queries_in_gallery(mars_root):
    _, dataset, [split], _ = load_dataset(MARS, mars_root)
    assert dataset.lengths.tolist() == [3, 2, 12, 1, 2, 4, 2, 3, 2]
    assert (split.train.tolist(), split.gallery.tolist()) == ([0, 1, 2, 3], [4, 5, 6, 7, 8])
    assert list_sequences(dataset, split.probe_indices) == ["0002C1T0001", "0004C3T0001"]
    assert split.camera_rule
    assert [entry.source for entry in dataset.skipped] == [
        f"bbox_test/00-1/00-1C1T0001F00{frame}.jpg" for frame in (1, 2)
    ]
    paths = sorted(mars_root.glob("bbox_train/0003/0003C1*"))
    long_tracklet, single_image = dataset.read_payloads([2, 3])
    np.testing.assert_array_equal(long_tracklet, [np.asarray(Image.open(p)) for p in paths])
    assert single_image.shape == (1, 16, 8, 3)
    assert next(dataset.read_encoded_frames([2])) == [path.read_bytes() for path in paths]


def test_mars_reports_damaged_missing_and_unlisted_images(mars_root):
    digest = load_dataset(MARS, mars_root).dataset.digest
    write_noise_image(mars_root / "bbox_train/0003/0003C1T0001F001.jpg", (20, 10))
    assert load_dataset(MARS, mars_root).dataset.digest != digest
    (mars_root / "bbox_train/0001/0001C1T0001F001.jpg").write_bytes(b"damaged")
    (mars_root / "bbox_train/0003/0003C2T0001F001.jpg").rename(mars_root / "bbox_train/0003/x.jpg")
    dataset = load_dataset(MARS, mars_root).dataset
    assert dataset.lengths[:4].tolist() == [2, 2, 12, 2]
    assert next(dataset.read_payloads([2])).shape == (12, 16, 8, 3)
    assert [entry[:2] for entry in dataset.skipped[:3]] == [
        ("unused file", "x.jpg"),
        ("damaged image", "0001C1T0001F001.jpg"),
        ("unusable tracklet", "0003C2T0001"),
    ]


def test_mars_loads_without_training_split_from_parent_directory(mars_root):
    shutil.rmtree(mars_root / "bbox_train")
    [split] = load_dataset(MARS, mars_root.parent).splits
    assert (len(split.train), len(split.gallery), len(split.probe_indices)) == (0, 5, 2)


@pytest.mark.parametrize(
    ("edit_lines", "message"),
    [(lambda lines: lines[1:], "has 14 names; expected 15"), (reversed, "a name with 0000C1")],
)
def test_mars_rejects_names_that_do_not_match_table(mars_root, edit_lines, message):
    path = mars_root / "info/test_name.txt"
    path.write_text("\n".join(edit_lines(path.read_text().split())))
    with pytest.raises(UserError, match=message):
        load_dataset(MARS, mars_root)


def test_mars_rejects_missing_list_and_fixed_features(mars_root):
    (mars_root / "info/query_IDX.mat").unlink()
    with pytest.raises(UserError, match=r"lacks query_IDX\.mat"):
        load_dataset(MARS, mars_root)
    with pytest.raises(UserError, match="holds tracklets"):
        load_dataset(DescriptorDataSettings(name="mars"), mars_root)


def write_msmt17(root, directory_name="{}"):
    """Writes identities 0 and 1 in each list, with one image per camera."""
    cameras_by_list = {"train": [1, 2], "val": [3], "query": [14], "gallery": [5, 15]}
    for name, cameras in cameras_by_list.items():
        subset, lines = "train" if name in ("train", "val") else "test", []
        for identity, camera in product(range(2), cameras):
            path = f"{identity:04d}/{identity:04d}_000_{camera:02d}_0303morning_0015_0_ex.jpg"
            write_noise_image(root / directory_name.format(subset) / path)
            lines.append(f"{path} {identity}\n")
        (root / f"list_{name}.txt").write_text("".join(lines))
    return root


@pytest.mark.parametrize(("version", "directory_name"), [("V1", "{}"), ("V2", "mask_{}_v2")])
def test_msmt17_separates_training_and_test_labels(tmp_path, version, directory_name):
    write_msmt17(tmp_path / f"MSMT17_{version}", directory_name)
    _, dataset, [split], _ = load_dataset(MSMT17, tmp_path)
    assert (len(split.train), len(split.gallery), split.camera_rule) == (6, 4, True)
    assert {dataset.labels[i].person for i in split.train} == {"train-0000", "train-0001"}
    queries = [dataset.labels[index][::2] for index in split.probe_indices]
    assert queries == [("test-0000", "14"), ("test-0001", "14")]
    assert not dataset.skipped


def test_msmt17_reads_lists_saved_on_windows(tmp_path):
    digest = load_dataset(MSMT17, write_msmt17(tmp_path)).dataset.digest
    path = tmp_path / "list_query.txt"
    text = path.read_text().replace("/", "\\").replace(" ", "\t")
    path.write_text(f"\n{text} \n", "utf-8-sig", newline="\r\n")
    assert load_dataset(MSMT17, tmp_path).dataset.digest == digest


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0000/0000_000_14_0303morning_0015_0_ex.jpg", "line 3 is .* expected the form"),
        ("0000/0000_000_13_0303morning_0015_0_ex.jpg 0", "line 3: .* does not exist"),
        ("0000/0000_000_05_0303morning_0015_0_ex.jpg 0", r"already in .*list_query\.txt, line 3"),
    ],
)
def test_msmt17_rejects_invalid_line(tmp_path, line, message):
    path = write_msmt17(tmp_path) / "list_query.txt"
    path.write_text(path.read_text() + line)
    with pytest.raises(UserError, match=message):
        load_dataset(MSMT17, tmp_path)


def test_msmt17_rejects_empty_list(tmp_path):
    (write_msmt17(tmp_path) / "list_train.txt").write_text("\n")
    with pytest.raises(UserError, match=r"list_train\.txt is empty"):
        load_dataset(MSMT17, tmp_path)


def test_partition_selects_identities_of_image_dataset(mars_root):
    def load_split(train, test):
        (mars_root / "p.json").write_text(json.dumps({"TRAIN_SET": train, "TEST_SET": test}))
        [split] = load_dataset(MARS.model_copy(update={"partition": "p.json"}), mars_root).splits
        return [indices.tolist() for indices in (split.train, split.probe_indices, split.gallery)]

    assert load_split(["0003"], ["0002", "0004"]) == [[2, 3], [5, 8], [5, 6, 7, 8]]
    assert load_split(["0002"], ["0001", "0004"]) == [[5, 6], [0, 7], [1, 8]]


def test_mars_is_a_tfds_builder(mars_root, tmp_path, monkeypatch):
    monkeypatch.setenv("GAIT_DATA", str(tmp_path))
    splits = tfds.data_source("mars", data_dir=tmp_path / "tfds")
    assert [len(splits[name]) for name in ("train", "gallery", "probe")] == [4, 5, 2]
    expected = [np.asarray(Image.open(p)) for p in sorted(mars_root.glob("*/0002/0002C1*"))]
    np.testing.assert_allclose(splits["probe"][0]["frames"], expected, atol=1)

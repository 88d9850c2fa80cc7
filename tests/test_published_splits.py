"""Split sizes, from the owners' lists under $GAIT_DATA. The trees are generated, without pixels."""

import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat

from gait_jax.data import lists
from gait_jax.data.dataset import ImageDataset
from gait_jax.data.partitions import read_partition
from gait_jax.data.settings import DataSettings, RetrievalDataSettings
from gait_jax.data.sources import load_source
from gait_jax.data.splits import find_unmatched_queries

pytestmark = [pytest.mark.slow, pytest.mark.real_data]


@pytest.fixture
def copy_list(real_data, tmp_path):
    def copy_to_tree(dataset_name, file_name):
        if not (path := lists.find_path(real_data(dataset_name), file_name)):
            pytest.skip(f"{file_name} is not under $GAIT_DATA/{dataset_name}")
        return shutil.copyfile(path, tmp_path / file_name)

    return copy_to_tree


def create_empty_files(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def create_split(name, root, partition=None):
    """Returns the dataset and its split, from the arguments of the source's tasks."""
    source = load_source(name)
    settings = {"silhouettes": DataSettings, "images": RetrievalDataSettings}[source.modality]
    groups = [getattr(task.read, "args", ()) for task in source.list_tasks(root, None)]
    entries = [e for args in groups for a in args if isinstance(a, list | tuple) for e in a]
    entries = [entry for entry in entries if isinstance(entry, tuple)]
    dataset = ImageDataset(
        labels=[entry[0] for entry in entries],
        encoded_images=[],
        split_codes=[entry[-1] for entry in entries],
        partition=partition and read_partition(partition),
    )
    [split] = source.create_splits(dataset, settings(name=name))
    return dataset, split


def count_identities(dataset, *index_arrays):
    return [len(set(dataset.identities[indices])) for indices in index_arrays]


def test_msmt17_has_published_sizes(copy_list, tmp_path):
    for name, subset in {
        "train": "train",
        "val": "train",
        "query": "test",
        "gallery": "test",
    }.items():
        names = copy_list("msmt17", f"list_{name}.txt").read_text().split()[::2]
        create_empty_files(tmp_path / f"mask_{subset}_v2", names)
    dataset, split = create_split("msmt17", tmp_path)
    subsets = split.train, split.probe_indices, split.gallery
    assert list(map(len, subsets)) == [32621, 11659, 82161]
    assert count_identities(dataset, *subsets) == [1041, 3060, 3060]
    assert len(dataset.view_names) == 15
    assert not find_unmatched_queries(dataset, split)


def test_mars_has_published_sizes(copy_list, tmp_path):
    copy_list("mars", "query_IDX.mat")
    for subset in ("train", "test"):
        table = loadmat(copy_list("mars", f"tracks_{subset}_info.mat"))[f"track_{subset}_info"]
        names = (
            f"{identity:0>4}C{camera}T{row:04d}F{frame + 1:03d}.jpg"
            for row, (first, last, identity, camera) in enumerate(table.tolist())
            for frame in range(last - first + 1)
        )
        (tmp_path / f"{subset}_name.txt").write_text("\n".join(names))
        (tmp_path / f"bbox_{subset}").mkdir()
    dataset, split = create_split("mars", tmp_path)
    subsets = split.train, split.probe_indices, split.gallery
    assert list(map(len, subsets)) == [8298, 1980, 12180 - 870]  # 870 test tracklets are junk.
    assert count_identities(dataset, *subsets) == [625, 626, 635]
    assert not find_unmatched_queries(dataset, split)


def test_gait3d_has_published_sizes(copy_list, tmp_path):
    sets = json.loads((path := copy_list("gait3d", "Gait3D.json")).read_text())
    directories = [name.replace("-", "/") for name in sets["PROBE_SET"]]
    directories += [f"{n}/camid99_videoid0/seq0" for n in sets["TRAIN_SET"] + sets["TEST_SET"]]
    create_empty_files(tmp_path / "2D_Silhouettes", (f"{d}/human_crop_f1.png" for d in directories))
    dataset, split = create_split("gait3d", tmp_path, path)
    assert count_identities(dataset, split.train, split.gallery) == [3000, 1000]
    assert len(split.probe_indices) == 1000
    assert not dataset.partition.find_mismatches(dataset.labels, path)


def test_grew_default_split_equals_partition_file(copy_list, tmp_path):
    sets = json.loads((path := copy_list("grew", "GREW.json")).read_text())
    directories = [f"{name}/00/a" for name in sets["TRAIN_SET"]] + ["probe/03/a"]
    directories += [
        f"{name}/0{n}/a" for name in sets["TEST_SET"] if name != "probe" for n in (1, 2)
    ]
    create_empty_files(tmp_path, (f"{directory}/a.pkl" for directory in directories))
    dataset, split = create_split("grew", tmp_path)
    subsets = split.train, split.gallery, split.probe_indices
    assert count_identities(dataset, *subsets) == [20000, 6000, 6000]
    np.testing.assert_equal(create_split("grew", tmp_path, path)[1], split)


@pytest.mark.parametrize(
    ("name", "file_name", "directories", "expected"),
    [
        ("sustech1k", "SUSTech1K.json", ["00-nm/000", "01-bg/090-near"], [250, 800]),
        ("ccpg", "CCPG.json", ["U0_D0/01_0", "U1_D1/02_0"], [100, 100]),
    ],
)
def test_identity_counts_are_published_ones(
    copy_list, tmp_path, name, file_name, directories, expected
):
    partition = read_partition(path := copy_list(name, file_name))
    identities = partition.train + partition.test
    create_empty_files(tmp_path, (f"{i}/{d}/a.pkl" for i in identities for d in directories))
    dataset, split = create_split(name, tmp_path, load_source(name).partition_name and path)
    assert count_identities(dataset, split.train, split.gallery) == expected
    assert {dataset.labels[index].person for index in split.train} == set(partition.train)

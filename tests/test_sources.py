import os
import pickle
import shutil
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gait_jax.data import builder, files, loading, silhouettes, staging
from gait_jax.data.records import Label
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import appearance, casia_b, folders, ou_mvlp
from gait_jax.errors import UserError
from tests.samples import render_walker_masks, save_frames

MASKS = render_walker_masks(frames=11)
FRAMES = silhouettes.align_masks(MASKS).frames
GEI = silhouettes.compute_template(FRAMES)
CUSTOM_SETTINGS = DataSettings(name="folders")


def read_sequences(source, root):
    """Returns each sequence's frames by label, and the skipped inputs."""
    items = [item for task in source.list_tasks(root, CUSTOM_SETTINGS) for item in task.read()]
    sequences = {tuple(item.label): item.frames for item in items if hasattr(item, "label")}
    return sequences, [item for item in items if not hasattr(item, "label")]


def write_input(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        Image.fromarray(content).save(path)


def test_casia_b_reads_frames_archives_pickles_and_geis(tmp_path):
    root = tmp_path / "parent directory" / "child directory"
    for identity in ("001", "002"):
        save_frames(root / identity / "nm-01/090", MASKS, f"{identity}-nm-01-090-{{:03d}}.png")
        with tarfile.open(root / f"{identity}.tar.gz", "w:gz") as archive:
            archive.add(root / identity, identity)
    shutil.rmtree(root / "002")
    write_input(root / "003/nm-01/090/090.pkl", pickle.dumps(FRAMES))
    write_input(
        root / "004/nm-01/004-nm-01-090.png", np.array(Image.fromarray(GEI).resize((240, 240)))
    )
    write_input(root / "005.tar.gz", (root / "001.tar.gz").read_bytes()[:900])

    sequences, skipped = read_sequences(casia_b, tmp_path)
    assert sorted(sequences) == [(f"00{n}", "nm-01", "090") for n in (1, 2, 3, 4)]
    for identity in ("001", "002", "003"):
        np.testing.assert_array_equal(sequences[identity, "nm-01", "090"], FRAMES)
    assert np.corrcoef(sequences["004", "nm-01", "090"].ravel(), GEI.ravel())[0, 1] > 0.99
    assert [skipped_input[:2] for skipped_input in skipped] == [("damaged archive", "005.tar.gz")]


@pytest.mark.parametrize(("protocol", "last_identity"), [("74/50", "074"), ("62/62", "062")])
def test_casia_b_protocol_selects_training_identities(protocol, last_identity):
    labels = [Label("001", sequence, "000") for sequence in ("nm-04", "nm-05", "bg-01", "cl-02")]
    roles = casia_b.assign_roles(
        SimpleNamespace(labels=labels), DataSettings(name="casia_b", protocol=protocol)
    )
    assert (min(roles.train_identities), max(roles.train_identities)) == ("001", last_identity)
    assert roles.subsets == ["gallery", "nm", "bg", "cl"]


@pytest.mark.parametrize(("protocol", "first_identity"), [("24/100", 25), ("24/50", 75)])
def test_casia_b_small_sample_protocols_select_test_identities(protocol, first_identity):
    labels = [Label(f"{n:03d}", name, "090") for n in range(1, 125) for name in ("nm-01", "cl-01")]
    [split] = casia_b.SOURCE.create_splits(
        SimpleNamespace(labels=labels, partition=None),
        DataSettings(name="casia_b", protocol=protocol),
    )
    assert [int(labels[i].person) for i in split.gallery] == list(range(first_identity, 125))
    assert len(split.train) == 2 * 24


def test_ou_mvlp_reads_all_formats_and_assigns_roles(tmp_path):
    save_frames(tmp_path / "Silhouette_015-01/00001", MASKS)
    write_input(tmp_path / "GEI/015-01/00001.png", GEI)
    write_input(tmp_path / "GEI/270-00/10307.png", GEI)
    write_input(tmp_path / "00002/00/090/090.pkl", pickle.dumps(FRAMES))
    sequences, _ = read_sequences(ou_mvlp, tmp_path)
    lengths = {label: len(frames) for label, frames in sequences.items()}
    assert lengths == {
        ("00001", "01", "015"): 11,
        ("00002", "00", "090"): 11,
        ("10307", "00", "270"): 1,
    }
    roles = ou_mvlp.assign_roles(
        SimpleNamespace(labels=[Label(*label) for label in sequences]), CUSTOM_SETTINGS
    )
    assert len(roles.train_identities) == 5153
    assert "10307" not in roles.train_identities
    assert roles.subsets == ["gallery", "nm", "nm"]


_directory_names = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)


@given(
    _directory_names, st.integers(0, 999), st.sampled_from(["nm", "BG", "Cl"]), st.integers(0, 99)
)
def test_casia_b_parse_label_accepts_only_valid_names(prefix, number, condition, sequence):
    parts = f"{number:03d}", f"{condition}-{sequence:02d}", f"{999 - number:03d}"
    for name in ("/".join(parts), "-".join(parts)):
        assert casia_b.parse_label(f"{prefix}/{name}") == tuple(map(str.lower, parts))
        for invalid_name in (f"1{name}", f"{name}1", f"{name}/x", f"{name}\n", name[1:]):
            assert casia_b.parse_label(f"{prefix}/{invalid_name}") is None


@given(_directory_names, st.integers(0, 99999), st.sampled_from(["00", "01"]), st.integers(0, 999))
def test_ou_mvlp_parse_label_accepts_only_valid_names(prefix, number, sequence, angle):
    identity, view = f"{number:05d}", f"{angle:03d}"
    for name in (
        f"{view}-{sequence}/{identity}",
        f"{view}_{sequence}/{identity}",
        f"{identity}/{sequence}/{view}",
    ):
        assert ou_mvlp.parse_label(f"{prefix}/Silhouette_{name}") == (identity, sequence, view)
        for invalid_name in (f"1{name}", f"{name}1", f"{name}/x", f"{name}\n", name[1:]):
            assert ou_mvlp.parse_label(f"{prefix}/{invalid_name}") is None


@given(st.integers(-1, 9999), st.integers(1, 15), st.sampled_from(["s1_01_00.jpg", "_f04.JPG"]))
def test_market_source_parses_names_and_skips_junk(tmp_path_factory, identity, camera, suffix):
    root, identity = tmp_path_factory.mktemp("names"), f"{identity:04d}" if identity >= 0 else "-1"
    for directory in ("Query", "gt_query"):
        write_input(root / directory / f"{identity}_c{camera}{suffix}", b"")
        write_input(root / directory / f"._{identity}_c{camera}{suffix}", b"")
    entries = [
        entry for task in appearance.MARKET.list_tasks(root, None) for entry in task.read.args[0]
    ]
    actual = [(label.person, label.view, split_code) for label, _, split_code in entries]
    assert actual == [(identity, str(camera), "q")] * (identity != "-1")


@given(st.sets(st.integers(0, 2000), min_size=2, max_size=8), st.integers(1, 4))
def test_walk_directories_sorts_frames_numerically(tmp_path_factory, numbers, padding):
    root, names = (
        tmp_path_factory.mktemp("frames"),
        [f"w2-{n:0{padding}}.png" for n in sorted(numbers)],
    )
    for name in names:
        write_input(root / name, b"")
    assert list(files.walk_directories(root)) == [(root, names)]


@pytest.mark.parametrize(
    "table",
    [
        "file,person,view\na.png,A B,side\nb/w,007,front\n",
        "\ufeffWalks;;\r\n;;\r\nView;Person;File\r\nside; A\xa0B;a.png\r\n;;\r\nfront;007;b\\w\r\n",
    ],
)
def test_table_parsing_accepts_spreadsheet_variants(tmp_path, table):
    write_input(tmp_path / "a.png", GEI)
    save_frames(tmp_path / "b/w", MASKS)
    write_input(tmp_path / "walks.csv", table.encode())
    assert sorted(read_sequences(folders, tmp_path)[0]) == [
        ("007", "b/w", "front"),
        ("A B", "a.png", "side"),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"path,who\na.png,x\n", "header"),
        (b"file,person\nc.png,x\n", "row 2: c.png does not exist"),
        (b"file,person\na.png,\n", "row 2"),
        (b"file,person\na.png,x\n./a.png,y\n", "already listed in row 2"),
        (b"file,person,view\na.png,x,0\nb.png,y,\n", "b.png has no view"),
        (b"file,person\na.png,J\xf6rg\n", "UTF-8"),
    ],
)
def test_invalid_table_raises_user_error(tmp_path, table, message):
    for name, content in {"a.png": GEI, "b.png": GEI, "walks.csv": table}.items():
        write_input(tmp_path / name, content)
    with pytest.raises(UserError, match=message):
        read_sequences(folders, tmp_path)


def test_pickle_loading_does_not_execute_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    write_input(tmp_path / "001/nm-01/090/090.pkl", pickle.dumps(Payload()))
    sequences, [skipped_input] = read_sequences(casia_b, tmp_path)
    assert skipped_input.kind == "unusable walk"
    assert not sequences
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "sequences", [["a/1", "a/2", "b/1", "b/2"], ["a/1", "b/1"], ["/1", "/2", "/3"]]
)
def test_custom_split_is_seeded_and_gives_each_identity_probes(sequences):
    labels = [
        Label(f"p{n}", *sequence.split("/")[::-1]) for n in range(20) for sequence in sequences
    ]
    roles = folders.assign_roles(SimpleNamespace(labels=labels, annotations=()), CUSTOM_SETTINGS)
    assert len(roles.train_identities) == 14
    reordered = folders.assign_roles(
        SimpleNamespace(labels=labels[::-1], annotations=()), CUSTOM_SETTINGS
    )
    assert roles.train_identities == reordered.train_identities
    reseeded = folders.assign_roles(
        SimpleNamespace(labels=labels, annotations=()),
        CUSTOM_SETTINGS.model_copy(update={"split_seed": 1}),
    )
    assert roles.train_identities != reseeded.train_identities
    assert (
        len({(label.person, subset) for label, subset in zip(labels, roles.subsets, strict=True)})
        == 40
    )


@pytest.fixture
def custom_directory(tmp_path):
    for identity, sequence in np.ndindex(3, 2):
        save_frames(
            tmp_path / "custom" / f"p{identity}" / f"w{sequence}",
            render_walker_masks(identity, frames=3 + sequence),
        )
    return tmp_path / "custom"


def test_prepared_dataset_is_relocatable_and_rebuilt_after_source_change(
    custom_directory, tmp_path
):
    prepared_directory = builder.prepare_dataset(
        "folders",
        builder.FIELDS["silhouettes"],
        folders.list_tasks(custom_directory, CUSTOM_SETTINGS),
        tmp_path / "cache",
    )
    assert (
        builder.prepare_dataset(
            "folders",
            builder.FIELDS["silhouettes"],
            folders.list_tasks(custom_directory, CUSTOM_SETTINGS),
            tmp_path / "cache",
        )
        == prepared_directory
    )
    moved = loading.load_dataset(
        CUSTOM_SETTINGS, prepared_directory.rename(tmp_path / "moved")
    ).dataset
    assert moved.digest == loading.load_dataset(CUSTOM_SETTINGS, custom_directory).dataset.digest
    expected = silhouettes.align_masks(render_walker_masks(0, frames=3)).frames
    np.testing.assert_array_equal(next(moved.read_frames([0])), expected)
    write_input(custom_directory / "p0/w0/1.png", MASKS[9])
    assert loading.load_dataset(CUSTOM_SETTINGS, custom_directory).dataset.digest != moved.digest


def test_cache_detects_change_with_same_name_size_and_mtime(tmp_path):
    for identity, sequence in np.ndindex(3, 2):
        save_frames(
            tmp_path / f"p{identity}" / f"w{sequence}",
            render_walker_masks(identity)[[4 * sequence]],
            "{}.bmp",
        )
        os.utime(tmp_path / f"p{identity}" / f"w{sequence}" / "1.bmp", (0, 0))
    before = loading.load_dataset(CUSTOM_SETTINGS, tmp_path).dataset
    shutil.copy2(tmp_path / "p0/w0/1.bmp", tmp_path / "backup")
    shutil.copy2(tmp_path / "p1/w0/1.bmp", tmp_path / "p0/w0/1.bmp")
    shutil.copy2(tmp_path / "backup", tmp_path / "p1/w0/1.bmp")
    after = loading.load_dataset(
        CUSTOM_SETTINGS.model_copy(update={"test_fraction": 0.9}), tmp_path
    ).dataset
    np.testing.assert_array_equal(after.templates, before.templates[[2, 1, 0, 3, 4, 5]])
    np.testing.assert_array_equal(next(before.read_frames([0]))[0], before.templates[0])


def test_changed_table_or_setting_invalidates_cache(custom_directory):
    for first in ("p0", "renamed"):
        rows = [f"p{p}/w{w},{f'p{p}' if p else first}" for p, w in np.ndindex(3, 2)]
        (custom_directory / "walks.csv").write_text("\n".join(["file,person", *rows]))
        assert first in {
            label.person
            for label in loading.load_dataset(CUSTOM_SETTINGS, custom_directory).dataset.labels
        }
    overrides = {"train_people": 1, "test_people": 2, "views": [90], "frames": 2}
    settings = [
        DataSettings(name="walkers", walkers=overrides | {"seed": seed}) for seed in (0, 1, 0)
    ]
    first, second, third = (loading.load_dataset(item).dataset.digest for item in settings)
    assert first == third != second


def test_preparation_resumes_after_interrupt(custom_directory, tmp_path, monkeypatch):
    stage_task, calls = staging.stage_task, []

    def fail_once(task, file):
        calls.append(task.name)
        if len(calls) == 3:
            raise KeyboardInterrupt
        stage_task(task, file)

    monkeypatch.setattr(staging, "stage_task", fail_once)
    with pytest.raises(KeyboardInterrupt):
        loading.load_dataset(CUSTOM_SETTINGS, custom_directory)
    assert len(loading.load_dataset(CUSTOM_SETTINGS, custom_directory).dataset.labels) == 6
    assert calls[2:] == [calls[2]] * 2


def test_shards_preserve_record_order_with_empty_shard(custom_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "_SHARD_BYTES", 1)
    save_frames(custom_directory / "p1-blank/w0", 0 * MASKS)
    dataset = loading.load_dataset(CUSTOM_SETTINGS, custom_directory).dataset
    assert [label.person for label in dataset.labels] == ["p0", "p0", "p1", "p1", "p2", "p2"]
    assert [skipped_input.source for skipped_input in dataset.skipped] == ["p1-blank/w0"]


def test_dataset_without_usable_records_raises_user_error(tmp_path):
    write_input(tmp_path / "001-nm-01-090.png", 0 * GEI)
    with pytest.raises(UserError, match="png: it is blank"):
        loading.load_dataset(DataSettings(name="casia_b"), tmp_path)

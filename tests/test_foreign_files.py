"""Untrusted files cannot run code or write files, names are escaped, and limits are enforced."""

import base64
import gzip
import io
import json
import os
import pickle
import re
import shutil
import sqlite3
import struct
import sys
import tarfile
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import EpsImagePlugin

import gait_jax
from gait_jax import catalog
from gait_jax.data import crops, files, limits, loading
from gait_jax.data.settings import RetrievalDataSettings
from gait_jax.data.sources import casia_b
from gait_jax.errors import UserError
from gait_jax.evaluation.scoring import read_arguments
from gait_jax.main import main
from tests.samples import render_walker_masks, save_frames
from tests.test_ordinary_files import encode_image, read_model_inputs
from tests.test_released import EXPECTED, RELEASED
from tests.test_scoring import ARRAYS, ORACLE
from tests.test_sources import CUSTOM_SETTINGS, GEI, MASKS, read_sequences, write_input

UNSAFE_NAME = "=<i>'\"\x1b[2J"


class PickledCall:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture
def gallery(tmp_path):
    return shutil.copy(RELEASED / "0.2.0" / "gallery.db", tmp_path)


@pytest.fixture
def prepared_directory(tmp_path):
    return shutil.copytree(RELEASED / "0.2.0" / "folders", tmp_path / "untrusted")


def execute_sql(gallery, statement, *values):
    database = sqlite3.connect(gallery, isolation_level=None)
    database.execute(statement, values)
    database.close()


def test_readers_do_not_execute_pickles_or_yaml_tags(tmp_path):
    payload = PickledCall(os.mkdir, str(tmp_path / "executed"))
    for name in ("walk.pkl", "model.safetensors", "people.db"):
        write_input(tmp_path / name, pickle.dumps(payload))
    np.savez(tmp_path / "features.npz", **ARRAYS | {"query_ids": np.array([payload])})
    (tmp_path / "a.yaml").write_text(f"a: !!python/object/apply:os.mkdir [{tmp_path}/executed]")
    readers = {
        "walk.pkl": read_model_inputs,
        "model.safetensors": gait_jax.load,
        "people.db": lambda path: gait_jax.Gallery(path).people(),
        "features.npz": read_arguments,
        "a.yaml": catalog.read_config,
    }
    for name, reader in readers.items():
        with pytest.raises(UserError, match=name):
            reader(tmp_path / name)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    "content",
    [
        PickledCall(
            np.ndarray, (1,), np.dtype(object), bytes(8)
        ),  # A pointer from arbitrary bytes.
        PickledCall(np.ndarray, (10**4,) * 3, "u1", b"x", 0, (0, 0, 0)),  # 1 TB backed by one byte.
        PickledCall(np.dtype),
        {"frames": MASKS},
        np.array(1),
        MASKS * np.nan,
    ],
    ids=["pointer", "strides", "bad call", "dict", "scalar", "NaN"],
)
def test_pickle_without_valid_numeric_array_is_rejected(content, tmp_path):
    write_input(tmp_path / "walk.pkl", pickle.dumps(content))
    with pytest.raises(UserError, match=r"walk\.pkl is not a valid sequence"):
        read_model_inputs(tmp_path / "walk.pkl")


def test_prepared_dataset_cannot_import_module(prepared_directory, tmp_path, monkeypatch):
    (prepared_directory / "payload.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)  # As `python -m` does with the working directory.
    features = {"pythonClassName": "untrusted.payload.Feature", "text": {}}
    (prepared_directory / "features.json").write_text(json.dumps(features))
    info = json.loads((prepared_directory / "dataset_info.json").read_text())
    (prepared_directory / "dataset_info.json").write_text(json.dumps(info | {"features": features}))
    assert (
        loading.load_dataset(CUSTOM_SETTINGS, prepared_directory).dataset.digest
        == EXPECTED["walks_digest"]
    )
    assert "untrusted.payload" not in sys.modules


@pytest.mark.parametrize("pattern", ["people-*", "dataset_info.json", "metadata.json"])
def test_truncated_prepared_dataset_error_names_directory(pattern, prepared_directory):
    os.truncate(file := next(prepared_directory.glob(pattern)), file.stat().st_size // 4)
    with pytest.raises(UserError, match=r"untrusted.* (cannot be read|is damaged)"):
        loading.load_dataset(CUSTOM_SETTINGS, prepared_directory)


@pytest.mark.parametrize(
    ("name", "image", "protocol"),
    [
        ("grid", "probe/0001_1.png", "features_and_partitions.mat"),
        ("cuhk03", "0000_00.jpg", "cuhk03_new_protocol_config_detected.mat"),
    ],
)
def test_damaged_protocol_error_names_file(name, image, protocol, tmp_path):
    write_input(tmp_path / image, GEI)
    write_input(tmp_path / protocol, b"<html>Not found</html>")
    with pytest.raises(UserError, match=f"{protocol} cannot be read"):
        loading.load_dataset(RetrievalDataSettings(name=name), tmp_path)


def test_postscript_with_image_suffix_is_not_executed(tmp_path, monkeypatch):
    monkeypatch.setattr(
        EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("Ghostscript was called.")
    )
    write_input(tmp_path / "a.png", encode_image(GEI, "eps"))
    for reader in (read_model_inputs, crops.read_crop):
        with pytest.raises(UserError, match="not a PNG"):
            reader(tmp_path / "a.png")


def test_gallery_with_trigger_is_rejected(gallery):
    execute_sql(
        gallery, "CREATE TRIGGER keep BEFORE DELETE ON entries BEGIN SELECT RAISE(IGNORE); END"
    )
    with pytest.raises(UserError, match="has the trigger keep"):
        gait_jax.Gallery(gallery).forget("人 1")


def test_archive_reader_writes_no_files_and_follows_no_links(tmp_path):
    frame, root = encode_image(MASKS[0]), tmp_path / "a" / "set"
    write_input(tmp_path / "private.png", frame)
    root.mkdir(parents=True)
    with tarfile.open(root / "001.tar", "w") as archive:
        for name in ("../001-nm-01-090-1.png", f"{tmp_path}/001-nm-01-090-2.png"):
            (member := tarfile.TarInfo(name)).size = len(frame)
            archive.addfile(member, io.BytesIO(frame))
        link = tarfile.TarInfo("001-nm-01-090-3.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private.png")
        archive.addfile(link)
    before = set(tmp_path.rglob("*"))
    assert [len(frames) for frames in read_sequences(casia_b, root)[0].values()] == [2]
    assert set(tmp_path.rglob("*")) == before


def assert_names_escaped(page):
    assert "&lt;i&gt;" in page
    assert not re.search("<i>|\x1b", page)
    for plot in re.findall(r"svg\+xml;base64,([^\"]*)", page):
        assert not ElementTree.fromstring(base64.b64decode(plot)).findall(".//{*}i")


def test_names_are_escaped_in_report_and_comparison(tmp_path, capsys):
    name = UNSAFE_NAME + os.fsdecode(b"\xff")
    for identity, view, sequence_index in np.ndindex(3, 2, 2):
        directory = (
            tmp_path / name / f"{name}{identity}" / f"{name}{view}" / f"{name}{sequence_index}"
        )
        save_frames(directory, render_walker_masks(identity, 45 + 45 * view, 1 + sequence_index))
    write_input(directory / f"{name}.png", b"")
    (config := tmp_path / f"{name}.yaml").write_text("{extends: raw_gei_casia_b}")
    workdir, out = str(tmp_path / f"{UNSAFE_NAME} run"), tmp_path / f"{name}.html"
    data_arguments = ["--data", str(tmp_path / name), "--set", "data.name=folders"]
    assert main(["run", "--config", str(config), "--workdir", workdir, *data_arguments]) == 0
    copied_workdir = str(shutil.copytree(workdir, tmp_path / "other"))
    assert main(["compare", workdir, copied_workdir, "--out", str(out)]) == 0
    assert_names_escaped((tmp_path / "other" / "report.html").read_text())
    assert_names_escaped(out.read_text())
    assert "\x1b" not in "".join(capsys.readouterr())


def test_names_from_untrusted_gallery_are_escaped(gallery, tmp_path, capsys):
    execute_sql(
        gallery, "UPDATE entries SET name = ? WHERE name = '人 0'", UNSAFE_NAME + "\nforged"
    )
    write_input(probe := tmp_path / (UNSAFE_NAME + os.fsdecode(b"\xff.png")), EXPECTED["geis"][0])
    commands = {
        ("people", gallery): 0,
        ("identify", gallery, probe, "--report", tmp_path / "page.html"): 0,
        ("enroll", gallery, "--name", "someone", probe): 2,
        ("forget", gallery, "=<i>[2J forged"): 2,
    }
    for arguments, status in commands.items():
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        assert r"\x1b[2J" in out + err
        assert "\x1b" not in out + err
        assert "\nforged" not in out
    assert_names_escaped((tmp_path / "page.html").read_text())


def test_non_ascii_names_are_escaped_on_ascii_stdout(gallery, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["people", gallery]) == 0
    terminal.flush()
    assert rb"\u4eba 10" in terminal.buffer.getvalue()


@pytest.mark.parametrize("side", [8193, 10_000, 100_000])
def test_oversized_image_is_rejected_from_header(side, tmp_path):
    small, header = encode_image(GEI), b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    write_input(
        tmp_path / "a.png", small[:12] + header + zlib.crc32(header).to_bytes(4) + small[33:]
    )
    for reader in (read_model_inputs, crops.read_crop):
        with pytest.raises(UserError, match=r"a\.png.*limit (is|of) 8192"):
            reader(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((10_001, 64, 64), "10,001 frames"),
        ((9000, 999, 999), "in total"),
        ((1, 20, 8193), "per side"),
    ],
)
def test_oversized_masks_are_rejected(shape, message):
    with pytest.raises(UserError, match=message):
        gait_jax.gei(np.broadcast_to(np.uint8(0), shape))


def test_oversized_sequence_is_rejected_before_decoding():
    def read_error_details(frame_count, first_file):
        named_files = [("first", first_file), *[("damaged", b"")] * (frame_count - 1)]
        return [skipped.detail for skipped in files.read_frames(None, "", named_files)]

    assert read_error_details(10_001, b"") == [
        "it has 10,001 frames, and the limit is 10,000; split it"
    ]
    [detail] = read_error_details(9000, encode_image(np.zeros((999, 999), bool)))
    assert "pixels in total" in detail


def test_oversized_files_are_rejected_by_size(tmp_path, monkeypatch):
    (member := tarfile.TarInfo("001-nm-01-090-1.png")).size = limits.MAX_FILE_BYTES + 1
    write_input(tmp_path / "001.tar.gz", gzip.compress(member.tobuf()))
    write_input(tmp_path / "002.tar.gz", gzip.compress(tarfile.TarInfo("empty").tobuf() * 6))
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 5)
    size_error, count_error = read_sequences(casia_b, tmp_path)[1]
    assert "the limit is 1 GiB" in size_error.detail
    assert "limit of 5 files" in count_error.detail

    for name in ("a.png", "a.pkl"):
        write_input(tmp_path / name, b"")
        os.truncate(tmp_path / name, limits.MAX_FILE_BYTES + 1)  # A sparse file.
        with pytest.raises(UserError, match="the limit is 1 GiB"):
            read_model_inputs(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_FEATURE_BYTES", 1000)
    with pytest.raises(UserError, match="npz is too large"):
        read_arguments(ORACLE)

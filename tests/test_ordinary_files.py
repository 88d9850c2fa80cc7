"""Common file variants produce the same result as clean files, or an error that names the cause."""

import io
import os
import pickle
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image

import gait_jax
from gait_jax import catalog
from gait_jax.data import crops, files, loading, silhouettes
from gait_jax.data.settings import RetrievalDataSettings
from gait_jax.data.sources import appearance, casia_b, folders
from gait_jax.errors import UserError
from gait_jax.recognition import inputs
from tests.samples import (
    create_image_dataset,
    draw_person_crop,
    render_walker_masks,
    save_frames,
)
from tests.test_sources import CUSTOM_SETTINGS, FRAMES, GEI, MASKS, read_sequences, write_input


def encode_image(image, image_format="png", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, image_format, **options
    )
    return file.getvalue()


def colorize_mask(mask, background, foreground):
    return np.array([background, foreground], np.uint8)[(mask > 0).astype(int)]


def create_palette_image(mask, palette):
    image = Image.fromarray(mask // 255)
    image.putpalette(palette)
    return image


def encode_rotated_image(pixels, image_format="png"):
    """Encodes `pixels` rotated by 90°, with the EXIF orientation tag that undoes the rotation."""
    tags = Image.Exif()
    tags[274] = 6
    return encode_image(np.rot90(pixels), image_format, exif=tags)


def read_model_inputs(item):
    """Returns the sequences that `embed`, `enroll` and `identify` read from `item`."""
    named_inputs = inputs.list_inputs(item, is_gait=True)
    return [
        observation.content
        for named_input in named_inputs
        for observation in inputs.read_sequences(*named_input)
    ]


def save_sequence(directory, contents, suffix="PNG"):
    for system_file in (
        "Thumbs.db",
        ".DS_Store",
        "._1.png",
        "desktop.ini",
        "@eaDir/1.png/small.jpg",
    ):
        write_input(directory / system_file, b"junk")
    for number, content in enumerate(contents, 1):  # Unpadded, so 10 sorts before 2.
        write_input(directory / f"帧 {number}.{suffix}", content)
    return directory


def read_with_all_readers(root, contents):
    """Returns the frames as read by dataset preparation, the model commands and `translate`."""
    directory = save_sequence(root / "数据 set" / "张 三" / "walk 1", contents)
    write_input(root / "数据 set" / "other" / "walk 1" / "1.png", MASKS[0])
    write_input(root / "runs" / "report.html", b"")
    sequences, skipped = read_sequences(folders, root)
    assert not skipped
    return [
        sequences["张 三", "walk 1", ""],
        *read_model_inputs(directory),
        files.read_single_sequence(directory),
    ]


GRAY_ENCODERS = {
    "8-bit": encode_image,
    "16-bit": lambda pixels: encode_image(pixels.astype(np.uint16) * 257),
    "16-bit PGM": lambda pixels: encode_image(pixels.astype(np.uint16) * 257, "ppm"),
    "float TIFF": lambda pixels: encode_image(pixels / np.float32(255), "tiff"),
    "RGB BMP": lambda pixels: encode_image(np.dstack([pixels] * 3), "bmp"),
    "palette": lambda pixels: encode_image(Image.fromarray(pixels).convert("P")),
    "alpha": lambda pixels: encode_image(np.dstack([np.full_like(pixels, 255), pixels])),
    "black on transparent": lambda pixels: encode_image(np.dstack([0 * pixels, pixels])),
    "black on white": lambda pixels: encode_image(255 - pixels),
    "EXIF": encode_rotated_image,
}
MASK_ENCODERS = GRAY_ENCODERS | {
    "1-bit": lambda mask: encode_image(mask > 0),
    "0/1": lambda mask: encode_image(mask // 255),
    "red palette": lambda mask: encode_image(create_palette_image(mask, [0, 0, 0, 128, 0, 0])),
    "matplotlib": lambda mask: encode_image(colorize_mask(mask, (68, 1, 84), (253, 231, 36))),
    "JPEG": lambda mask: encode_image(mask, "jpeg"),
    "rotated JPEG": lambda mask: encode_rotated_image(mask, "jpeg"),
}


@pytest.mark.parametrize("variant", MASK_ENCODERS)
def test_mask_formats_yield_same_frames(variant, tmp_path):
    for frames in read_with_all_readers(tmp_path, map(MASK_ENCODERS[variant], MASKS)):
        np.testing.assert_array_equal(frames, FRAMES)


@pytest.mark.parametrize("variant", GRAY_ENCODERS)
def test_gray_formats_preserve_aligned_frames_and_geis(variant, tmp_path):
    for frames in read_with_all_readers(tmp_path / "a", map(GRAY_ENCODERS[variant], FRAMES)):
        np.testing.assert_array_equal(frames, FRAMES)

    large = np.array(Image.fromarray(GEI).resize((128, 128)))
    file = tmp_path / "b" / "001-NM-01-090.PNG"
    write_input(file, GRAY_ENCODERS[variant](large))
    results = [
        *read_sequences(casia_b, file.parent)[0].values(),
        *read_model_inputs(file),
        *read_model_inputs(file.parent),
    ]
    for frames in [*results, *read_with_all_readers(tmp_path / "c", [file.read_bytes()])]:
        np.testing.assert_array_equal(frames, read_model_inputs(large)[0])


@pytest.mark.parametrize(
    "degrade",
    [
        lambda mask: encode_image(mask, "jpeg", quality=20),
        lambda mask: encode_image(colorize_mask(mask, (0, 0, 0), (255, 0, 0)), "jpeg"),
        lambda mask: encode_image(cv2.GaussianBlur(mask, (0, 0), 1.5)),
    ],
    ids=["poor JPEG", "red JPEG", "blurred"],
)
def test_soft_masks_are_read_as_one_sequence(degrade, tmp_path):
    results = read_with_all_readers(tmp_path, map(degrade, MASKS))
    assert [len(frames) for frames in results] == [len(MASKS)] * 3
    assert np.corrcoef(silhouettes.compute_template(results[1]).ravel(), GEI.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    "masks", [MASKS, 255 * np.uint8(FRAMES > 127), FRAMES], ids=["raw", "aligned", "soft"]
)
def test_array_dtypes_and_layouts_yield_same_frames(masks):
    variants = [masks / 255, masks.astype(np.uint16) * 257, 255 - masks, masks[..., None]]
    variants += [np.stack([masks] * 3, axis=-1), np.asfortranarray(masks)]
    variants += [masks > 0, masks // 255, np.where(masks, 1, -1)] * (masks is not FRAMES)
    for variant in variants:
        np.testing.assert_array_equal(gait_jax.gei(variant), gait_jax.gei(masks))
        np.testing.assert_array_equal(read_model_inputs(variant), read_model_inputs(masks))


@pytest.mark.parametrize("view", [0, 90])
def test_inverted_tight_crops_yield_same_frames(view):
    tight_crops = [
        mask[np.ix_(mask.any(axis=1), mask.any(axis=0))] for mask in render_walker_masks(view=view)
    ]
    np.testing.assert_array_equal(
        read_model_inputs([[255 - mask for mask in tight_crops]]), read_model_inputs([tight_crops])
    )


def render_photograph(mask, background, gain=1.0):
    """Renders `mask` as a person with dark clothes and a skin-colored head."""
    rng, pixels = np.random.default_rng(0), colorize_mask(mask, background, (25, 25, 40))
    pixels[:60][mask[:60] > 0] = (224, 172, 140)
    return np.clip(gain * rng.normal(pixels, 2), 0, 255).astype(np.uint8)


PHOTOGRAPHS = {
    "street": lambda mask: np.array(draw_person_crop(0, 0)),
    "gray street": lambda mask: np.array(draw_person_crop(0, 0).convert("L")),
    "white studio": lambda mask: render_photograph(mask, (255, 255, 255)),
    "night": lambda mask: render_photograph(mask, (40, 50, 60), gain=0.3),
    "gray night": lambda mask: render_photograph(mask, (40, 50, 60), gain=0.3)[..., 0],
    "cut out": lambda mask: np.dstack([np.array(draw_person_crop(0, 0).resize((320, 240))), mask]),
    "gray, cut out": lambda mask: (
        (mask > 0) * np.array(draw_person_crop(1, 0).resize((320, 240)))[..., 0]
    ),
}


@pytest.mark.parametrize("variant", PHOTOGRAPHS)
def test_photographs_are_rejected_with_path(variant, tmp_path):
    images = [PHOTOGRAPHS[variant](mask) for mask in MASKS[:3]]
    directory = save_sequence(tmp_path / "001" / "nm-01" / "090", map(encode_image, images))
    sequences, skipped = read_sequences(casia_b, tmp_path)
    assert not sequences
    assert "photograph" in skipped[-1].detail
    for item in (directory, directory / "帧 1.PNG"):
        with pytest.raises(
            UserError, match=r"090.* is not a valid sequence.*(photograph|not a GEI)"
        ):
            read_model_inputs(item)
    with pytest.raises(UserError, match=r"photograph|color"):
        gait_jax.gei(images)


def test_read_single_sequence_rejects_multiple_geis_and_single_mask(tmp_path):
    save_frames(tmp_path / "geis", [GEI, GEI[:, ::-1]])
    write_input(tmp_path / "mask.png", MASKS[0])
    for name, message in [("geis", "contains GEIs"), ("mask.png", "one mask")]:
        with pytest.raises(UserError, match=message):
            files.read_single_sequence(tmp_path / name)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickle_protocols_and_layouts_yield_same_frames(protocol, tmp_path):
    strided = np.ascontiguousarray(FRAMES.transpose(1, 0, 2)).transpose(1, 0, 2)
    for variant in (FRAMES, list(FRAMES), FRAMES.astype(">f4"), np.asfortranarray(FRAMES), strided):
        write_input(tmp_path / "090.PKL", pickle.dumps(variant, protocol))
        np.testing.assert_array_equal(files.read_single_sequence(tmp_path / "090.PKL"), FRAMES)


def test_macos_archive_with_unpadded_frame_numbers_is_read(tmp_path):
    save_sequence(tmp_path / ".loose" / "001" / "NM-01" / "090", map(encode_image, MASKS))
    with tarfile.open(tmp_path / "001.TGZ", "w:gz") as archive:
        archive.add(tmp_path / ".loose" / "001", "001")
    sequences, skipped = read_sequences(casia_b, tmp_path)
    np.testing.assert_array_equal(sequences["001", "nm-01", "090"], FRAMES)
    assert not skipped


def test_crop_formats_yield_same_pixels(tmp_path):
    color = np.array(draw_person_crop(0, 0))
    gray = np.dstack([color[..., 0]] * 3)
    variants = [
        (encode_rotated_image(color), color),
        (encode_image(color, "webp", lossless=True), color),
    ]
    variants += [
        (GRAY_ENCODERS[name](gray[..., 0]), gray) for name in ("16-bit", "16-bit PGM", "palette")
    ]
    for content, expected in variants:
        file = save_sequence(tmp_path / "set" / "张 三", [content], "JPG") / "帧 1.JPG"
        write_input(tmp_path / "set" / "李" / "1.png", color)
        records = [
            record
            for task in appearance.CUSTOM.list_tasks(tmp_path, None)
            for record in task.read()
        ]
        dataset = create_image_dataset(*(record.image for record in records))
        np.testing.assert_array_equal(
            crops.resize_images(dataset.read_payloads([0, 1]), (128, 48)), [expected, color]
        )
        with Image.open(file) as image:
            for item in (file.parent, image):
                (observation,) = inputs.read_images("", item)
                np.testing.assert_array_equal(observation.content, expected)


def create_custom_dataset(root, identities):
    for identity_index, identity in enumerate(identities):
        for frame_count in (1, 2):
            save_frames(
                root / identity / f"w{frame_count}",
                render_walker_masks(identity_index, frames=frame_count),
            )
    return root


def test_directory_names_in_any_encoding_become_labels(tmp_path):
    names = ["张三", "Zoë O'Neil", "علی\u200cرضا", "=1+1", os.fsdecode("李".encode("gbk"))]
    root = create_custom_dataset(tmp_path / os.fsdecode(b"set\xff [1]"), names)
    (root / "张三" / "up").symlink_to(root)
    dataset = loading.load_dataset(CUSTOM_SETTINGS, root).dataset
    assert {label.person for label in dataset.labels} == {*names[:4], r"\udcc0\udcee"}
    assert len(dataset.labels) == 10


@pytest.mark.parametrize(
    ("identities", "message"),
    [
        (["Ann", "ann"], "'Ann' and 'ann'"),
        (["007", "7"], "'007' and '7'"),
        (["Zoe\u0308", "Zo\xeb"], "in both the training and the test split"),
        (["train/a", "train/b", "test/a"], "test and train, which would be taken for identities"),
        (["2023/a", "2023/b", "2024/c"], "no two identities in .* share a view"),
    ],
)
def test_ambiguous_identity_directories_are_rejected(identities, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_sequences(folders, create_custom_dataset(tmp_path, identities))


def test_duplicate_identity_across_splits_is_rejected(tmp_path):
    for identity, index in np.ndindex(6, 2):
        save_frames(tmp_path / "walks" / f"p{identity}" / f"w{index}", MASKS[index : index + 1])
        write_input(
            tmp_path / "crops" / f"p{identity}" / f"{index}.png",
            np.array(draw_person_crop(0, index)),
        )
    with pytest.raises(UserError, match="in both the training and the test split"):
        loading.load_dataset(CUSTOM_SETTINGS, tmp_path / "walks")
    with pytest.raises(UserError, match="in both the training and the test split"):
        loading.load_dataset(RetrievalDataSettings(name="crops"), tmp_path / "crops")


def read_table_labels(table, root):
    for name in "abc":
        write_input(root / f"{name}.png", GEI)
    write_input(root / "walks.CSV", table.encode())
    return sorted(read_sequences(folders, root)[0])


@pytest.mark.parametrize(
    "table",
    [
        "sep=;\rFILE;PERSON;VIEW;\ra.png;A, B;090;\r\rb.png;C;90;\r",
        '"Walks" 2024\n\n"file"\t"person"\t"view"\na.png\t"A, B"\t090\nb.png\tC\t90.0',
        'file, person, view, note\na.png, "A,\nB", 090, "a\u2028b"\nb.png, C, 090\n,,,\n',
    ],
)
def test_csv_dialects_yield_same_labels(table, tmp_path):
    assert read_table_labels(table, tmp_path) == [("A, B", "a.png", "090"), ("C", "b.png", "090")]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('file,person\na.png,x\nb.png,"y\nc.png,z\n', "row 3: invalid quoting"),
        ("file,person,view\na.png,Smith, Jo,0\n", "row 2: it has more cells"),
        ("file,person,Person\na.png,x,y\n", "two columns named person"),
        ("file,person,view angle\na.png,x,0\n", "column view angle. Name it view"),
        ("file,person\na.png,Ann\nb.png,Ann\0\n", "in both the training and the test split"),
        ("file,person\na.png,Ann\nb.png,ANN\u200b\n", "in both the training and the test split"),
    ],
)
def test_ambiguous_tables_are_rejected(table, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_table_labels(table, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_encodings_yield_same_config(encoding, tmp_path):
    write_input(tmp_path / "a.yml", "---\r\nrate: 1e-4  # 率\r\nseed: 010\r\n".encode(encoding))
    assert catalog.read_config(tmp_path / "a.yml") == {"rate": 1e-4, "seed": 10}


@pytest.mark.parametrize("text", [b"summary: 2024-13-01", b"extends: [a, b]", b"a: \xf6", b"\ta:"])
def test_invalid_yaml_error_names_file(text, tmp_path):
    write_input(tmp_path / "a.yaml", text)
    with pytest.raises(UserError, match=r"a\.yaml"):
        catalog.read_config(tmp_path / "a.yaml")

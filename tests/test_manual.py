"""Runs the code blocks of the README and the docs, page by page, on synthetic inputs.

Every block is executed unless a pattern here excludes it. A block in an unknown language fails.
"""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import gait_jax
from docs.tables import PAGES, ROOT
from gait_jax import methods
from gait_jax.cli.commands import parse_assignments
from gait_jax.cli.parser import build_parser
from gait_jax.main import main
from gait_jax.model import config
from gait_jax.storage import read_json
from tests.samples import TINY_GAN, WALKERS, draw_person_crop, render_walker_masks, save_frames
from tests.test_video import Walker, create_timestamps, encode_video, render_scene

PARSE_ONLY_PATTERNS = {
    "a cluster": r"--hosts",
    "full-size runs in subprocesses": r"gait-jax sweep|runs/steps",
    "GPUs": r"--devices \S*8",
    "ImageNet weights": r"dgnet_market1501",
    "CUHK03 and its viewpoints": r"dcapnet_cuhk03",
    "Market-1501": r"(bot|osnet)_\w*market1501",
    "a checkpoint": r"gait-jax import",
}
# These compile a training step, or use a run that did, so only the slow tests run them.
TRAINING_PATTERN = re.compile(r"gait[-_]jax[ .](run|evaluate|compare|translate|scale)\b")
METHOD_EXAMPLE_PAGE = ROOT / "docs" / "add_a_method.md"


def read_code_blocks(page):
    """Returns the language and the text of each code block in `page`."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [
        (token.info, token.content) for token in tokens if token.type in ("fence", "code_block")
    ]


def parametrize_pages(predicate):
    selected_pages = [
        page for page in PAGES if any(predicate(text) for _, text in read_code_blocks(page))
    ]
    return pytest.mark.parametrize("page", selected_pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with the input files that the docs refer to."""
    root = tmp_path_factory.mktemp("inputs")
    first_video = encode_video(
        root / "ada.mp4", render_scene([Walker()], create_timestamps()), create_timestamps()
    )
    for name in ("ada-1.mp4", "ada-2.mp4", "door.mp4", "hall.mp4"):
        shutil.copy(first_video, root / name)
    second_video = encode_video(
        root / "ben.mov",
        render_scene([Walker(girth=0.2)], create_timestamps()),
        create_timestamps(),
    )
    shutil.copy(second_video, root / "yard.mov")
    for name in ("my_walk", "walk_1"):
        save_frames(root / name, render_walker_masks())
    Image.fromarray(np.uint8(255 * gait_jax.gei(render_walker_masks(1)))).save(root / "another.png")
    np.savez(root / "features.npz", **create_score_arguments())
    return root


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    for identity in [*range(1, 9), *range(121, 125)]:
        for view in (54, 90):
            frames = render_walker_masks(identity, view, frames=9, period=9)
            for start, sequence in enumerate(("nm-01", "nm-05", "bg-01", "cl-01")):
                masks = frames[start::4]
                save_frames(root / f"CASIA-B/{identity:03d}/{sequence}/{view:03d}", masks)
                save_frames(root / f"my_walks/{identity}/{view}/{sequence}", masks)
        for camera, name in enumerate("ab"):
            for file in (
                f"my_crops/{identity}/{name}/1.png",
                f"data/viper/cam_{name}/{identity}_0.bmp",
            ):
                (root / file).parent.mkdir(parents=True, exist_ok=True)
                draw_person_crop(identity, camera).save(root / file)
    shutil.copytree(root / "CASIA-B", root / "data" / "casia_b")
    return root


def create_score_arguments():
    rng, ids = np.random.default_rng(0), np.arange(30) % 10
    query, gallery = np.eye(10)[ids] + rng.normal(0, 0.3, (2, 30, 10))
    labels = {"query_ids": ids, "query_cameras": 0 * ids}
    labels |= {"gallery_ids": ids, "gallery_cameras": 0 * ids + 1}
    return {"query": query, "gallery": gallery} | labels


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    """A copy of `input_directory` as the working directory, where a page can add methods."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAIT_DATA", str(tmp_path / "data"))
    methods_directory = tmp_path / "gait_jax" / "methods"
    methods_directory.mkdir(parents=True)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(methods_directory)])
    yield
    for directory in methods_directory.iterdir():
        sys.modules.pop(f"{methods.__name__}.{directory.name}", None)


@pytest.fixture
def short_training(monkeypatch):
    """Reduces every config. A page's overrides still apply, except train.steps."""
    load_config = config.load_config

    def load_reduced_config(name, overrides=None):
        full_config = load_config(name, overrides)
        reduced_overrides = {"gait_gan": TINY_GAN, "cddm": {"method.features": [{"kind": "lomo"}]}}
        base_overrides = dict(reduced_overrides.get(full_config.method.name, {}))
        if hasattr(full_config.data, "walkers"):
            base_overrides |= WALKERS
            del base_overrides["data.name"]
        steps = {"train.steps": min(2, full_config.train.steps)}
        return load_config(name, base_overrides | dict(overrides or {}) | steps)

    monkeypatch.setattr(config, "load_config", load_reduced_config)


def run_cli_command(arguments, should_execute):
    options = vars(build_parser().parse_args(arguments))
    if "config" in options:
        config.load_config(options["config"], parse_assignments(options["assignments"]))
    if should_execute:
        assert main(arguments + ["--seconds", "0"] * (arguments[0] == "scale")) == 0, arguments


def run_shell_line(line, should_execute):
    tokens = shlex.split(line, comments=True)
    with pytest.MonkeyPatch.context() as patch:
        while tokens and re.match(r"[A-Z_]+=", tokens[0]):
            patch.setenv(*tokens.pop(0).split("=", 1))
        match tokens:
            case []:
                pass
            case ["gait-jax", *arguments]:
                run_cli_command(arguments, should_execute)
            # The remaining commands would install packages or write into the checkout.
            case ["make", target]:
                subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True)
            case ["python", "-m", module, *_] if module.startswith("benchmarks."):
                assert importlib.util.find_spec(module), line
            case ["python", script, *_] | [script, *_] if script.startswith("launch/"):
                assert (ROOT / script).is_file(), line
            case _:
                pytest.fail(f"run_shell_line has no case for: {line}")


def run_page(page, include_training):
    """Runs the blocks of `page` in order. One that starts with a path is written to that file."""

    def is_executable(text):
        is_parse_only = any(re.search(pattern, text) for pattern in PARSE_ONLY_PATTERNS.values())
        return not is_parse_only and (include_training or not TRAINING_PATTERN.search(text))

    namespace = {"gait_jax": gait_jax, "masks": render_walker_masks(), **create_score_arguments()}
    namespace["geis"] = np.float32([gait_jax.gei(namespace["masks"])])
    for language, text in read_code_blocks(page):
        if header := re.match(r"# (\S+\.(py|yaml))\n", text):
            assert not (ROOT / header[1]).exists()
            Path(header[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(header[1]).write_text(text, encoding="utf-8")
            importlib.invalidate_caches()
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_shell_line(line, is_executable(line))
        elif language == "python":
            code = compile(text, page.name, "exec")
            if is_executable(text):
                exec(code, namespace)
        elif language == "yaml":
            config_text = text if text.startswith("extends:") else f"extends: demo\n{text}"
            Path("block.yaml").write_text(config_text, encoding="utf-8")
            config.load_config("block.yaml")
        elif language != "text":  # A diagram, or the contents of a table.
            pytest.fail(f"run_page has no case for the language '{language}':\n{text}")


@parametrize_pages(lambda text: True)
@pytest.mark.usefixtures("working_directory")
def test_page_runs_without_training(page):
    run_page(page, include_training=False)


@pytest.mark.slow
@parametrize_pages(TRAINING_PATTERN.search)
@pytest.mark.usefixtures("working_directory", "short_training")
def test_page_runs_with_training(page, dataset_directory):
    shutil.copytree(dataset_directory, ".", dirs_exist_ok=True)
    run_page(page, include_training=True)


@pytest.mark.usefixtures("working_directory")
def test_example_method_is_short_and_exceeds_baseline():
    assert sum(text.count("\n") for _, text in read_code_blocks(METHOD_EXAMPLE_PAGE)) < 80
    run_page(METHOD_EXAMPLE_PAGE, include_training=True)
    metrics = read_json(Path("runs/perceptron_walkers/results.json"))["metrics"]
    assert metrics["rank1/nm"] > metrics["rank1/nm_raw_gei"] + 20


@pytest.mark.parametrize(
    ("block", "error_type"),
    [
        ("```ruby\nputs 1\n```", pytest.fail.Exception),
        ("    gait-jax configs", pytest.fail.Exception),
        ("```sh\nfrobnicate\n```", pytest.fail.Exception),
        ("```sh\ngait-jax people absent.db\n```", AssertionError),
        ("```sh\ngait-jax run --config demo --fast\n```", SystemExit),
        ("```sh\ngait-jax run --config demo --hosts 2 --set train.stepz=1\n```", ValueError),
        ("```yaml\ntrain: {stepz: 1}\n```", ValueError),
        ("```python\ngait_jax.absent()\n```", AttributeError),
    ],
)
@pytest.mark.usefixtures("working_directory")
def test_invalid_or_unknown_block_fails(block, error_type):
    Path("page.md").write_text(block + "\n")
    with pytest.raises(error_type):
        run_page(Path("page.md"), include_training=False)

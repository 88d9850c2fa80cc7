"""`gait-jax table` and `gait-jax compare`."""

import base64
import csv
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from gait_jax.main import main
from gait_jax.reporting import pages
from gait_jax.storage import read_json, write_json
from tests.stored_runs import write_run

RELEASED = Path(__file__).parent / "released"
SPECIAL_TEXT = r"=1+1 | *a* _b_ a_b <i>[c](d) `e` &amp; \f{g} 5% $h$ #~^ --"
DIFFICULTY = np.arange(0, 80, 4.0)  # Per identity, with mean 38.


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Three seeds of 5 and 10 steps. The longer runs score 2 more on every identity."""
    root, published = tmp_path_factory.mktemp("sweep"), {"A paper": {"rank1/nm": 97.6, "map": 1}}
    for seed in range(3):
        for steps, gain in [(5, 0), (10, 2)]:
            overrides = {"train.steps": steps, "seed": seed, "train.log_every": 1 + seed}
            scores = DIFFICULTY + gain + seed
            write_run(root / f"steps{steps}/seed{seed}", overrides, scores, published=published)
    return root


@pytest.fixture
def tabulate(capsys):
    def run_command(*arguments, status=0):
        assert main(["table", *map(str, arguments)]) == status
        output = capsys.readouterr()
        return output.out + output.err

    return run_command


@pytest.fixture
def read_rows(tabulate):
    return lambda *arguments: json.loads(tabulate(*arguments, "--format", "json"))["rows"]


def test_markdown_has_means_paired_differences_and_published_metrics(sweep, tabulate):
    assert tabulate(sweep).splitlines()[:5] == [
        "| train.steps | Seeds | Rank-1 NM | Δ |",
        "| --- | --- | --- | --- |",
        "| 5 | 3 | 39.0 ± 1.0 | baseline |",
        "| 10 | 3 | 41.0 ± 1.0 | +2.0 (+2.0, +2.0) |",
        "| Published: A paper |  | 97.6 |  |",
    ]


def test_csv_has_one_number_per_cell(sweep, tabulate):
    _, longer, published = csv.DictReader(io.StringIO(tabulate(sweep, "--format", "csv")))
    columns = "mean", "std", "difference", "difference_low", "difference_high"
    assert [float(longer[f"rank1/nm_{name}"]) for name in columns] == [41, 1, 2, 2, 2]
    assert (published["source"], published["rank1/nm_mean"]) == ("published: A paper", "97.6")


def test_baseline_and_metrics_are_selectable(sweep, read_rows, tabulate):
    for directory in (sweep, sweep / "steps5"):
        rows = read_rows(directory, "--baseline", sweep / "steps10", "--metrics", "eer,rank1/nm")
        (row,) = (row for row in rows if not row["is_baseline"])
        assert list(row["metrics"]) == ["eer", "rank1/nm"]
        assert row["metrics"]["rank1/nm"]["difference"] == -2
    assert "did you mean 'rank1/nm'" in tabulate(sweep, "--metrics", "rank1/NM", status=2)
    assert "2 different settings" in tabulate(sweep, "--baseline", sweep, status=2)


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"digest": "d1"}, "data_digest is d0 and d1"),
        ({}, {"test_digest": "t1"}, "test_digest is t0 and t1"),
        ({"data.holdout": 3}, {}, "data.holdout is 0 and 3"),
    ],
)
def test_different_data_or_protocols_are_never_pooled_or_paired(
    overrides, options, message, tmp_path, tabulate, read_rows
):
    write_run(tmp_path / "a", {"seed": 0}, test_digest="t0")
    write_run(tmp_path / "b", {"seed": 1} | overrides, **options)
    assert message in tabulate(tmp_path, status=2)
    first, second = read_rows(tmp_path, "--mixed")
    assert (first["seeds"], second["seeds"]) == ([0], [1])
    assert first["protocol"] != second["protocol"]
    assert second["metrics"]["rank1/nm"]["difference"] is None


def test_repeated_seed_and_early_checkpoint_are_not_pooled(tmp_path, read_rows):
    for name, seed in [("a", 0), ("copy", 0), ("early", 1)]:
        path = write_run(tmp_path / name, {"seed": seed}) / "results.json"
    write_json(path, read_json(path) | {"steps": 1})
    assert [row["seeds"] for row in read_rows(tmp_path)] == [[0], [0], [1]]


def test_dtypes_are_not_pooled(tmp_path, read_rows):
    for seed, dtype in enumerate(["bfloat16", "float32"]):
        write_run(tmp_path / dtype, {"seed": seed, "train.dtype": dtype})
    assert [row["settings"]["train.dtype"] for row in read_rows(tmp_path)] == [
        "bfloat16",
        "float32",
    ]


def test_columns_are_config_and_keys_that_vary_within_config(tmp_path, read_rows):
    key = "method.identity.convs.0.width"
    write_run(tmp_path / "a", {key: 8, "train.steps": 1})
    write_run(tmp_path / "b", {key: 16, "train.steps": 1})
    write_run(tmp_path / "c", {key: 16, "train.steps": 2, "data.size": [32, 22]}, name="other")
    assert [row["settings"] for row in read_rows(tmp_path)] == [
        {"config": name, key: width} for name, width in [("demo", 8), ("demo", 16), ("other", 16)]
    ]


def test_evaluations_are_grouped_by_settings_of_their_runs(sweep, tmp_path, read_rows):
    for workdir in shutil.copytree(sweep, tmp_path / "sweep").glob("*/seed*"):
        (directory := workdir / "evaluations/walkers-12345678").mkdir(parents=True)
        for name in ("results.json", "details.json"):
            shutil.copy(workdir / name, directory)
    rows = read_rows(*sorted(tmp_path.glob("sweep/*/*/evaluations/*")))
    assert [(row["settings"]["train.steps"], len(row["seeds"])) for row in rows] == [
        (10, 3),
        (5, 3),
    ]


def test_unfinished_run_is_named_and_others_are_tabulated(sweep, tmp_path, tabulate):
    (write_run(tmp_path / "running", {}) / "results.json").unlink()
    output = tabulate(sweep, tmp_path, status=2)
    assert "41.0 ± 1.0" in output
    assert "running/results.json does not exist" in output


def test_released_workdirs_are_pooled_and_compared_without_intervals(tmp_path, read_rows):
    for name in ("capsules_rows", "raw_gei", "xqda"):
        with tarfile.open(RELEASED / f"0.3.1/{name}.tar.xz") as archive:
            archive.extractall(tmp_path / name, filter="data")
    rows = read_rows(tmp_path, RELEASED / "0.1.0/capsules", "--mixed")
    assert len(rows) == 4
    for row in rows:
        expected = read_json(Path(row["directories"][0], "results.json"))["metrics"]
        assert row["metrics"]
        assert all(value["mean"] == expected[key] for key, value in row["metrics"].items())
    capsules, raw = (row["metrics"]["rank1/nm"] for row in rows[:2])
    assert raw["difference"] == pytest.approx(raw["mean"] - capsules["mean"])
    assert raw["difference_interval"] is None


@pytest.fixture
def special_run(tmp_path):
    published = {"[x]\n\x1b": {"rank1/nm": 1.0}}
    return write_run(tmp_path / "run", {}, name=SPECIAL_TEXT, published=published)


def test_text_stays_text_in_markdown_csv_and_json(special_run, tabulate, read_rows):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(tabulate(special_run))
    cells = [[(t.type, t.content) for t in token.children] for token in tokens if token.children]
    assert [("text", SPECIAL_TEXT)] in cells
    assert [("text", r"Published: [x]\n\x1b")] in cells
    measured, _ = csv.DictReader(io.StringIO(tabulate(special_run, "--format", "csv")))
    assert measured["config"] == "'" + SPECIAL_TEXT
    assert read_rows(special_run)[0]["settings"] == {"config": SPECIAL_TEXT}


def test_latex_uses_booktabs_and_escapes_text(sweep, special_run, tabulate):
    assert tabulate(sweep, "--format", "latex").splitlines()[1:] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"train.steps & Seeds & Rank-1 NM & $\Delta$ \\",
        r"\midrule",
        r"5 & 3 & 39.0 $\pm$ 1.0 & baseline \\",
        r"10 & 3 & 41.0 $\pm$ 1.0 & +2.0 (+2.0, +2.0) \\",
        r"\midrule",
        r"Published: A paper &  & 97.6 &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    expected = r"\&amp; \textbackslash{}f\{g\} 5\% \$h\$ \#\textasciitilde{}\textasciicircum{} -{}-"
    assert expected in tabulate(special_run, "--format", "latex")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_latex_compiles(sweep, special_run, tabulate, tmp_path):
    body = tabulate(sweep, special_run, "--mixed", "--format", "latex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "table.tex").write_text(preamble + "\n" + body + r"\end{document}")
    assert subprocess.call(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path) == 0


def test_compare_groups_seeds(sweep, tmp_path):
    assert main(["compare", str(sweep), "--out", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text()
    assert "<td>41.0 ± 1.0</td><td>+2.0 (+2.0, +2.0)</td>" in page
    assert "train.steps=10 minus train.steps=5" in page
    assert page.count(">+2</td>") == 2


def test_report_plots_validation_curves_together(tmp_path):
    names = ["loss", "validation/rank1/nm", "validation/rank1/cl"]
    write_run(tmp_path, {}, curves={name: [[1, 10], [2, 20]] for name in names}, problems=[])
    results, details = (read_json(tmp_path / f"{name}.json") for name in ("results", "details"))
    page = pages.render_report(pages.Run(results | {"device": "cpu"}, details), {}, {})
    plots = [base64.b64decode(x).decode() for x in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    (plot,) = (plot for plot in plots if "rank1/" in plot)
    assert all(f">{text}<" in plot for text in ("rank1/nm", "rank1/cl", "held-out score (%)"))
    assert ">loss<" not in plot

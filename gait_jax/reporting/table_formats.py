"""Tables as Markdown, LaTeX, CSV and JSON. Each format escapes the text in its cells."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from gait_jax.errors import escape_control_characters
from gait_jax.reporting.tables import Row, Statistic, Table
from gait_jax.storage import FORMAT_VERSION

# An underscore between two letters or digits is not emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[]*`'"}  # Arguments and ligatures.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "−": "$-$", "–": r"\textendash{}"}
)
_CSV_STATISTICS = ("mean", "std", "difference", "difference_low", "difference_high")


def format_statistic(statistic: Statistic) -> str:
    """Formats the mean with its standard deviation over seeds, or with a single run's interval."""
    _, mean, std, interval, *_ = statistic
    if std is not None:
        return f"{mean:.1f} ± {std:.1f}"
    return f"{mean:.1f} ({interval[0]:.0f}–{interval[1]:.0f})" if interval else f"{mean:.2f}"


def _format_difference(row: Row, key: str) -> str:
    if not (statistic := row.statistics.get(key)) or statistic.difference is None:
        return "baseline" if statistic and row.is_baseline else ""
    text = f"{statistic.difference:+z.1f}"
    if statistic.difference_interval:
        text += " ({:+.1f}, {:+.1f})".format(*statistic.difference_interval)
    return text.replace("-", "−")


def format_value(value: Any) -> str:
    """Returns a setting as one line of text."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return escape_control_characters(text).replace("\n", r"\n")


def _format_title(key: str) -> str:
    """
    >>> [_format_title(key) for key in ("rank1/nm", "map", "rank5_reverse")]
    ['Rank-1 NM', 'mAP', 'Rank-5 reverse']
    """
    name, _, subset = key.partition("/")
    name = re.sub(r"^map", "mAP", re.sub(r"^rank", "Rank-", name))
    return f"{name.replace('_', ' ')} {subset.upper()}".rstrip()


def format_cells(table: Table) -> list[list[str]]:
    """Returns the header and the rows as unescaped text."""
    is_mixed, label_keys = len(table.sections) > 1, list(table.rows[0].label)
    stride = 2 if len(table.rows) > len(table.sections) else 1

    def interleave(values: Iterable[str], differences: Iterable[str]) -> list[str]:
        return [cell for pair in zip(values, differences, strict=True) for cell in pair[:stride]]

    keys = table.metric_keys
    titles = interleave(map(_format_title, keys), ["Δ"] * len(keys))
    rows: list[list[Any]] = [["Protocol"] * is_mixed + [*label_keys, "Seeds", *titles]]
    for protocol, measured, published in table.sections:
        for row in measured:
            means = (format_statistic(s) if (s := row.statistics.get(k)) else "" for k in keys)
            cells = interleave(means, (_format_difference(row, key) for key in keys))
            rows.append([protocol] * is_mixed + [*row.label.values(), len(row.runs), *cells])
        for source, metrics in published.items():
            cells = interleave((str(metrics.get(key, "")) for key in keys), [""] * len(keys))
            label = [f"Published: {source}"] + [""] * len(label_keys)
            rows.append([protocol] * is_mixed + label + cells)
    return [list(map(format_value, row)) for row in rows]


def format_caption(table: Table) -> str:
    statistics = [s for row in table.rows for s in row.statistics.values()]
    differences = [s for s in statistics if s.difference is not None]
    protocol = f" on {table.sections[0].protocol}" * (len(table.sections) == 1)
    sentences = {
        f"Measured{protocol}, in percent.": True,
        "± is the standard deviation over seeds.": any(s.std is not None for s in statistics),
        "Δ is the difference from the baseline, on the same probes.": differences,
        "Parentheses are 95% intervals, from a bootstrap over identities.": any(
            s.interval or s.difference_interval for s in statistics
        ),
        "A Δ without an interval has a run without per-identity scores.": not all(
            s.difference_interval for s in differences
        ),
    }
    return format_value(" ".join(text for text, applies in sentences.items() if applies))


def join_markdown_rows(rows: Iterable[Sequence[str]]) -> str:
    """Returns the table of a header and further `rows`, whose cells are Markdown."""
    header, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def format_markdown(table: Table) -> str:
    def escape_text(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)

    rows = (list(map(escape_text, row)) for row in format_cells(table))
    return f"{join_markdown_rows(rows)}\n{escape_text(format_caption(table))}\n"


def format_latex(table: Table) -> str:
    """Returns a `tabular` that requires the booktabs package, with the caption as a comment."""

    def escape_text(text: str) -> str:
        return re.sub("-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))

    cells = format_cells(table)
    label_count = len(table.rows[0].label) + (len(table.sections) > 1)
    alignment = "l" * label_count + "r" * (len(cells[0]) - label_count)
    rows = (" & ".join(map(escape_text, row)) + r" \\" for row in cells)
    lines = [f"% {format_caption(table)}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines.append(next(rows))
    for section in table.sections:
        for block in filter(None, (section.rows, section.published)):
            lines += [r"\midrule", *(next(rows) for _ in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_csv_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from evaluating text as a formula."""
    if type(value) in (int, float) or value is None:
        return value
    text = format_value(value)
    return "'" * text.lstrip().startswith(tuple("=+-@")) + text


def format_csv(table: Table) -> str:
    """Returns one number per cell, in the columns `<metric>_mean`, `<metric>_std` and so on."""
    label_keys, keys = list(table.rows[0].label), table.metric_keys
    columns = [f"{key}_{name}" for key in keys for name in _CSV_STATISTICS]
    records: list[dict[str, Any]] = []
    for protocol, rows, published in table.sections:
        for row in rows:
            record = {"protocol": protocol, "source": "measured", "seeds": len(row.runs)}
            for key, s in row.statistics.items():
                values = s.mean, s.std, s.difference, *(s.difference_interval or ())
                record |= {f"{key}_{n}": x for n, x in zip(_CSV_STATISTICS, values, strict=False)}
            records.append(record | row.label)
        for source, metrics in published.items():
            means = {f"{key}_mean": value for key, value in metrics.items()}
            records.append({"protocol": protocol, "source": f"published: {source}"} | means)
    header, buffer = ["protocol", "source", *label_keys, "seeds", *columns], io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    for cells in (header, *(map(record.get, header) for record in records)):
        writer.writerow(map(_format_csv_cell, cells))
    return buffer.getvalue()


def format_json(table: Table) -> str:
    rows = [
        {
            "protocol": section.protocol,
            "settings": row.label,
            "seeds": [run.results["seed"] for run in row.runs],
            "directories": [str(run.directory) for run in row.runs],
            "is_baseline": row.is_baseline,
            "metrics": {key: statistic._asdict() for key, statistic in row.statistics.items()},
        }
        for section in table.sections
        for row in section.rows
    ]
    published = [
        {"protocol": section.protocol, "source": source, "metrics": metrics}
        for section in table.sections
        for source, metrics in section.published.items()
    ]
    values = {"format": FORMAT_VERSION, "rows": rows, "published": published}
    return json.dumps(values, indent=1) + "\n"


FORMATTERS = {
    "markdown": format_markdown,
    "latex": format_latex,
    "csv": format_csv,
    "json": format_json,
}

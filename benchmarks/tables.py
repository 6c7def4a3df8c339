"""Prints the records of suite.py as Markdown, and plots them."""

import json
from collections import defaultdict

from groups import GROUPS

from blasgraph.bench.chart import bar_chart
from blasgraph.bench.results import CaseResult


def target(record):
    low, high = record.get("at_least"), record.get("at_most")
    return f"{low:.3g} to {high:.3g}" if low and high else f"≥ {low:.3g}" if low else f"≤ {high:.3g}" if high else ""


def judged(record):
    value = record["value"]
    if value is None:
        return ""
    met = (record.get("at_least") or 0) <= value <= (record.get("at_most") or float("inf"))
    return f"{value:.2f}" if met else f"{value:.2f} (missed)"


def against_target(record):
    return f"| {judged(record)} {target(record) and 'target'} {target(record)}" if judged(record) else ""


def report(paths, plots):
    """A later line replaces an earlier one for the same case."""
    groups = defaultdict(dict)
    for path in paths:
        for record in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            groups[record["group"]][record["label"]] = record
    for name, labelled in groups.items():
        records = list(labelled.values())
        title = GROUPS[name].__doc__
        print(f"## {title}\n\n{records[0]['devices']}; `python benchmarks/suite.py {name}`\n")
        timed = [(record, CaseResult.from_json(record)) for record in records if "measurements" in record]
        names = list(dict.fromkeys(one.name for _, result in timed for one in result.measurements))
        rows = []
        for record, result in timed:
            outcomes = {one.name: result.outcome(one) for one in result.measurements}
            rows.append([record["label"], *(outcomes.get(name, "") for name in names), judged(record), target(record)])
        print_table(["Case", *names, "Ratio", "Target"], rows)
        figures = [record for record in records if "measurements" not in record]
        print_table(
            ["", "Times", "Result", "Target"], [[f["label"], f["detail"], judged(f), target(f)] for f in figures]
        )
        if plots and len(names) > 1:
            plots.mkdir(parents=True, exist_ok=True)
            chart = bar_chart([result for _, result in timed], f"{title}: {records[0]['devices']}")
            (plots / f"{name}.svg").write_text(chart, encoding="utf-8")


def print_table(header, rows):
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    if used:
        for row in header, ["---"] * len(header), *rows:
            print(f"| {' | '.join(row[index] for index in used)} |")
        print()

"""Prints the rows that Hatchet reads from a file, as JSON: the path, the rank and the inclusive and own sums."""

import json
import sys

import hatchet

table = hatchet.GraphFrame.from_timemory(sys.argv[1], per_rank=True).dataframe.reset_index()
inclusive = next(column for column in table.columns if column.startswith("sum") and column.endswith(" (inc)"))
rows = [
    [
        " > ".join(step.frame["name"] for step in row["node"].path()),
        int(row.get("rank", 0)),
        row[inclusive],
        row[inclusive.removesuffix(" (inc)")],
    ]
    for _, row in table.iterrows()
]
print(json.dumps(rows))

"""count_leases.py DIR: the least that a report of one's own would do. Counts the history's leases by name."""

import json
import sys
from collections import Counter
from pathlib import Path

lines = (line for file in Path(sys.argv[1]).glob("*/history*.jsonl") for line in file.open())
counts: Counter[str] = Counter(json.loads(line).get("name", "") for line in lines)
print(sum(counts.values()))

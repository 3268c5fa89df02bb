"""Total the day's orders by shop, product or category."""

import csv
import os
import sys
from collections import Counter
from pathlib import Path

kind, folder = sys.argv[1], Path(os.environ["SCHEDD_FLOW_DIR"])
with open("categories.csv", newline="") as file:
    categories = dict(csv.reader(file))

orders, cents = Counter(), Counter()
with open(folder / "orders.csv", newline="") as file:
    for order in csv.DictReader(file):
        name = categories.get(order["product"]) if kind == "category" else order[kind]
        if name is None:
            sys.exit(f"{order['product']} is not in categories.csv")
        orders[name] += 1
        cents[name] += int(order["cents"])

with open(folder / f"by-{kind}.csv", "w", newline="") as file:
    csv.writer(file).writerows((kind, name, orders[name], cents[name]) for name in orders)

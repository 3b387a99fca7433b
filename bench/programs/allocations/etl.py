"""A pandas job. It prints its seconds, and with --truth what three of its lines hold, as the libraries count that."""

import json
import sys
import time

import numpy as np
import pandas as pd

ROWS = 3_000_000

start = time.perf_counter()
random = np.random.default_rng(1)
orders = pd.DataFrame({"user": random.integers(0, 200_000, ROWS), "amount": random.random(ROWS)})
features = random.random((ROWS, 12))  # ARRAY
orders["label"] = "a customer of the online shop, who is known to us by the number " + orders["user"].astype(
    str
)  # ARROW
tags = [{"kind": 0} for _ in range(ROWS)]  # OBJECTS
means = orders.groupby("user")["amount"].mean().rename("mean").reset_index()
totals = orders.merge(means, on="user").sort_values("amount").groupby("label")["mean"].sum()
if "--truth" in sys.argv:
    objects = sys.getsizeof(tags) + ROWS * sys.getsizeof(tags[0])
    print(json.dumps({"ARRAY": features.nbytes, "ARROW": orders["label"].nbytes, "OBJECTS": objects}))
else:
    print(time.perf_counter() - start)

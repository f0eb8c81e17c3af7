"""The baselines of main.cpp: saves the data in a folder, and then times each expression it reads.

It answers a line with the seconds that it took, and the sum of the result's elements.
"""

import importlib
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def by_key(keys: Any, values: Any) -> Any:
    """For any keys. Small ones that start at 0 need only bincount."""
    return np.bincount(np.unique(keys, return_inverse=True)[1], values)


def main(folder: str, count: str) -> None:
    random = np.random.default_rng(1)
    size = int(count)
    data: dict[str, Any] = {name: random.random(size, "f4") for name in "xyz"}
    data["few"] = random.integers(0, 1000, size, "i4")
    data["many"] = random.integers(0, size // 16, size // 4, "i4") * 97
    data["part"] = data["x"][: size // 4]
    for name, array in data.items():
        np.save(Path(folder) / f"{name}.npy", array)
    known = {"np": np, "by_key": by_key, **data}
    try:
        dask_array = importlib.import_module("dask.array")
        for name, array in data.items():
            known[f"dask_{name}"] = dask_array.from_array(array, 1 << 21, name=False)
        known["da"] = dask_array
    except ImportError:
        pass
    print(int("da" in known), 0, flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        result = eval(line, known)
        took = time.perf_counter() - start
        print(took, float(np.sum(result, dtype="f8")), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

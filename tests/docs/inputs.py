"""The files that the manual's commands name but do not make."""

import gzip
import shutil
from pathlib import Path

import numpy as np


def provide_inputs(folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("files"), folder, dirs_exist_ok=True)
    for name in ("a", "b", "values", "x"):
        np.save(folder / f"{name}.npy", np.arange(1024, dtype=np.float32))
    np.save(folder / "keys.npy", np.arange(1024) % 3)
    np.save(folder / "points.npy", np.random.default_rng(1).normal(size=(600, 2)))
    (folder / "samples.bin.gz").write_bytes(gzip.compress(np.arange(99, dtype=np.int16).tobytes()))

"""Draws the cases of numpy_test.cpp into the current folder, and later judges their results.

numpy_cases.py draw SEED    prints a line for each case
numpy_cases.py judge SEED
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any

TYPES = ["f4", "i8", "f8", "u1", "f2", "i2", "?", "c8", "u4"]
ORDERED = "min max argmin argmax nanmin nanmax"
UNORDERED = "sum mean variance stddev nansum nanmean nanvariance count size any all"
QUANTILES = "median nanmedian q0 q0.37 q1 nanq0.9"


@dataclass
class Case:
    """`how` is all, axis, key or filter. With `y`, the values are x * y + 3."""

    how: str
    statistics: list[str]
    x: Array
    axis: int = 0
    y: Array = None
    keys: Array = None


def noise(random: np.random.Generator, code: str, shape: tuple[int, ...]) -> Array:
    """With many ties, and among floats some NaNs and infinities."""
    kind = np.dtype(code).kind
    if kind == "b":
        return random.random(shape) < random.choice([0.02, 0.5, 0.98])
    if kind in "iu":
        most = min(np.iinfo(code).max, 2**40)
        return random.integers(-most if kind == "i" else 0, most, shape, code, endpoint=True)
    values = random.normal(size=shape) * (1 if code == "f2" else 10.0 ** random.integers(-3, 4))
    if kind == "c":
        values = values + 1j * random.normal(size=shape)
    for odd in (0, 1, np.nan, np.inf)[: random.integers(2, 5)]:
        values.flat[random.integers(0, max(values.size, 1), min(values.size, 5))] = odd
    return values.astype(code)


def names(code: str, with_quantiles: bool) -> list[str]:
    if code == "c8":
        return UNORDERED.split()
    return (QUANTILES if with_quantiles else ORDERED + " " + UNORDERED.replace("size ", "")).split()


def cases(seed: int) -> Iterator[Case]:
    random = np.random.default_rng(seed)

    def about(*lengths: int) -> tuple[int, ...]:
        return tuple(int(each * (0.6 + random.random())) + 1 for each in lengths)

    def some_type() -> str:
        return str(random.choice(TYPES))

    for index, code in enumerate(TYPES):
        x = noise(random, code, about(int(random.choice([40, 5000, 400_000]))))
        yield Case("all", names(code, index % 2 == 1), x)
    shapes = [
        (about(40_000, 3), 0),
        (about(700, 300), 0),
        (about(90, 5, 7), 0),
        (about(200_000), 0),
        (about(3000, 4), 1),
        (about(50, 9000), -1),
        (about(300, 200), 1),
        (about(9, 2500, 3), 1),
        (about(40, 6, 50), -2),
        (about(30, 4, 5, 6), 2),
    ]
    for shape, axis in shapes:
        code = some_type()
        yield Case("axis", names(code, False), noise(random, code, shape), axis)
        yield Case("axis", names("f4", True), noise(random, "f4", shape), axis)
    for code, (shape, axis) in zip(TYPES, shapes[1:], strict=True):
        if code != "c8":
            yield Case("axis", ["median", "q1", "nanq0.1"], noise(random, code, shape), axis)
    many = [f"q{each / 20}" for each in range(21)]
    yield Case("axis", many, noise(random, "f4", about(700, 30)), 0)
    for key_count, key_code in (3, "u1"), (1500, "i8"), (3000, "f4"), (10**7, "i4"):
        shape = about(250_000)
        keys = (random.integers(0, key_count, shape) - key_count // 3).astype(key_code)
        if key_code == "i8":
            keys *= 10**15
        if key_code == "f4":
            keys[::1000], keys[1::1000] = np.nan, -0.0
        if key_count > 3000:
            yield Case("key", ["sum", "size", "argmax"], noise(random, "i2", shape), keys=keys)
            continue
        code = some_type()
        yield Case("key", names(code, False), noise(random, code, shape), keys=keys)
        if key_count < 3000:
            yield Case("key", names("f8", True), noise(random, "f8", shape), keys=keys)
    for how in "all", "axis", "key":
        shape = about(900, 130)
        x, y = noise(random, "f4", shape), noise(random, "i2", shape)
        keys = random.integers(0, 9, shape, "i4") if how == "key" else None
        yield Case(how, ["nansum", "argmin", "median"], x, 0, y, keys)
    for code in "f4", "u1", "c8":
        yield Case("filter", [], noise(random, code, about(700, 300)))
    for shape, axis in ((0, 4), 0), ((0, 4), 1), ((0,), 0):
        yield Case("axis", ["sum", "mean", "median", "any", "all"], np.zeros(shape, "f4"), axis)
    yield Case("all", ["sum", "variance", "median", "count", "all"], np.zeros(0, "f4"))
    yield Case("key", ["sum", "median"], np.zeros(0, "f4"), keys=np.zeros(0, "i4"))
    yield Case("filter", [], np.zeros(0, "f4"))


def quantile(values: Array, fraction: float, axis: int | None, skips: bool) -> Array:
    """NumPy's own gives NaN beside an infinity, where it subtracts that from itself."""
    find = np.nanquantile if skips else np.quantile
    low, high = (find(values, fraction, axis, method=each) for each in ("lower", "higher"))
    huge = np.clip(values, -1e300, 1e300)
    return np.where(np.isinf(low) | np.isinf(high), low + high, find(huge, fraction, axis))


def expected(name: str, values: Array, axis: int | None) -> tuple[Array, Any]:
    """The result, computed with 64 bits, and the type that NumPy gives it."""
    wide = values.astype({"f": "f8", "c": "c16"}.get(values.dtype.kind, values.dtype))
    if name == "size":
        return np.sum(np.ones(values.shape, "i8"), axis), np.dtype("i8")
    if name == "count":
        return np.count_nonzero(values, axis), np.dtype("i8")
    if "q" in name:
        found = quantile(wide.astype("f8"), float(name.split("q")[1]), axis, "nan" in name)
        return found, np.median(np.ones(1, values.dtype)).dtype
    function = getattr(np, name.replace("variance", "var").replace("stddev", "std"))
    return function(wide, axis), np.asarray(function(np.ones(1, values.dtype))).dtype


def check(label: str, found: Array, wanted: Array, values: Array, is_exact: bool) -> None:
    wanted = np.asarray(wanted)
    assert found.shape == wanted.shape, (label, found.shape, wanted.shape)
    if found.dtype.kind in "fc" and not is_exact:
        wide = values.astype("c16")
        size = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        slack = 1e-12 * size * (size if "var" in label else 1000)
        same = np.isclose(found, wanted.astype(found.dtype), np.finfo(found.dtype).eps, slack, True)
        if found.dtype.kind == "c":
            same |= ~np.isfinite(found) & ~np.isfinite(wanted)
    else:
        same = (found == wanted) | ((found != found) & (wanted != wanted))
    assert np.all(same), (label, found[~same][:3], wanted[~same][:3])


def by_key(name: str, values: Array, places: list[Array]) -> Array:
    found = [expected(name, values.flat[each], None)[0] for each in places]
    if "arg" in name:
        found = [each[own] for each, own in zip(places, found, strict=True)]
    return np.array(found)


def judge_many_keys(number: int, case: Case) -> None:
    keys, groups = np.unique(case.keys, return_inverse=True)
    order = np.lexsort((-case.x.astype("i8"), groups))
    sizes = np.bincount(groups)
    wanted = [keys, np.bincount(groups, case.x), sizes, order[np.cumsum(sizes) - sizes]]
    for index, each in enumerate(wanted):
        check(f"case {number}, {index}", np.load(f"{number}.{index}.npy"), each, case.x, True)


def judge(number: int, case: Case) -> None:
    values = case.x if case.y is None else case.x * case.y.astype("f4") + np.float32(3)
    if case.how == "filter":
        found = np.load(f"{number}.0.npy")
        assert found.dtype == values.dtype
        check(f"case {number}", found, values[np.abs(values) > 1], values, True)
        return
    places = []
    if case.how == "key":
        keys, groups = np.unique(case.keys.ravel(), return_inverse=True)
        if keys.size > 10_000:
            judge_many_keys(number, case)
            return
        found = np.load(f"{number}.0.npy")
        assert found.dtype == keys.dtype
        check(f"case {number}, keys", found, keys, keys, True)
        order = np.argsort(groups, kind="stable")
        places = np.split(order, np.cumsum(np.bincount(groups)))[:-1]
    for index, name in enumerate(case.statistics, 1 if case.how == "key" else 0):
        found = np.load(f"{number}.{index}.npy")
        label = f"case {number}: {name} by {case.how} {case.axis} of {values.dtype}{values.shape}"
        if case.how == "key":
            wanted, kind = (
                by_key(name, values, places),
                expected(name, np.ones(1, values.dtype), 0)[1],
            )
        else:
            wanted, kind = expected(name, values, case.axis if case.how == "axis" else None)
        assert case.how == "all" or found.dtype == kind, (label, found.dtype, kind)
        check(label, found, wanted, values, "min" in name or "max" in name)


def main(action: str, seed: str) -> None:
    warnings.simplefilter("ignore")
    for number, case in enumerate(cases(int(seed))):
        if action == "judge":
            judge(number, case)
            continue
        for name in "x", "y", "keys":
            if getattr(case, name) is not None:
                np.save(f"{number}.{name}.npy", getattr(case, name))
        print(number, case.how, case.axis, *case.statistics)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times the rounds that main.cpp asks for."""

import sys
import time
from collections.abc import Callable, Mapping
from typing import TextIO


def serve(
    answers: TextIO, work: Mapping[str, Callable[[int], object]], check: Callable[[], bool]
) -> None:
    """Each function does its work as often as it is told. `check` follows, and is not timed."""
    for line in sys.stdin:
        name, count = line.split()
        began = time.perf_counter()
        work[name](int(count))
        seconds = time.perf_counter() - began
        if not check():
            sys.exit(f"the result of {name} is wrong")
        print(seconds / int(count), file=answers, flush=True)

"""Runs the Python of a page as one program: run_snippets.py PAGE ADDRESS.

A `python` block is run, and a `pycon` block must also print what it shows, where `…` matches any
text. ADDRESS stands in for each address with the port 7400.
"""

import doctest
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "docs"))
from manual import read_page

page, address = sys.argv[1:]
names = {"__name__": "__main__"}
for block in read_page(Path(page)).blocks:
    text = re.sub(r"[\w.]+:7400\b", address, block.text)
    if block.language == "python":
        exec(compile("\n" * (block.line - 1) + text, page, "exec"), names)
    elif block.language == "pycon":
        test = doctest.DocTestParser().get_doctest(
            text.replace("…", "..."), names, block.place, page, block.line - 1
        )
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        if runner.run(test, clear_globs=False).failed:
            sys.exit(1)
        names = test.globs

"""Every C++ listing compiles against the installed headers, and no block escapes the tests."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from installation import compiler, fresh_home
from manual import Block, Page, exit_with, read_manual

FRAME = Path(__file__).with_name("fragments.cpp.in")
# commands_test.py takes these, and python/tests those of Python.
RUN_LANGUAGES = {"console", "jsonc", "sh", "pycon", "python"}
# Diagrams and formats, and what tests/install builds in a form of its own.
UNCHECKED_LANGUAGES = {"", "cmake"}


def located(block: Block, text: str) -> str:
    return f'#line {block.line} "{block.path}"\n{text}'


def join_fragments(fragments: list[Block]) -> tuple[str, list[str]]:
    """One source, as the headers take far longer than any fragment; and what had no place in it."""
    include = re.compile(r"^#include .*", re.MULTILINE)
    lines = [line for block in fragments for line in include.findall(block.text)]
    problems: list[str] = []
    placed: set[Block] = set()
    for number, line in enumerate(FRAME.read_text().splitlines(), 1):
        lines.append(f'#line {number} "{FRAME}"')
        if not (slot := re.fullmatch(r" *@(\S+) (.+)@", line)):
            lines.append(line)
            continue
        fitting = [each for each in fragments if each.path.name == slot[1] and slot[2] in each.text]
        if len(fitting) != 1:
            problems.append(f"{FRAME.name}:{number}: {len(fitting)} listings fit, not one")
        lines += [located(block, include.sub("", block.text)) for block in fitting]
        placed.update(fitting)
    problems += [f"{each.place}: not in {FRAME.name}" for each in fragments if each not in placed]
    return "\n".join(lines), problems


def check_source(place: str, text: str, flags: list[str]) -> Iterator[str]:
    command = [*compiler(), "-std=c++20", "-fsyntax-only", *flags, "-x", "c++", "-"]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    if done.returncode != 0:
        yield f"{place} does not compile:\n{done.stderr}"
    else:
        print(f"compiled {place}", flush=True)


def check_page(page: Page, flags: list[str], fragments: list[Block]) -> Iterator[str]:
    for block in page.blocks:
        if name := block.file_name:
            if not any(name in command.text for command in page.commands()):
                yield f"{block.place}: no command of the page uses {name}"
        elif block.language == "cpp" and "int main(" in block.text:
            yield from check_source(block.place, located(block, block.text), flags)
        elif block.language == "cpp":
            fragments.append(block)
        elif block.language == "json":
            try:
                json.loads(block.text)
            except json.JSONDecodeError as failure:
                yield f"{block.place}: {failure}"
        elif block.language not in RUN_LANGUAGES | UNCHECKED_LANGUAGES:
            yield f"{block.place}: no test takes this block of {block.language}"
        elif not block.language and re.match(r"\$ |gpubridge( \S+)+\n", block.text):
            yield f"{block.place}: mark this block as sh or console, so that it is run"


def problems() -> Iterator[str]:
    with fresh_home() as home:
        package = home / ".local" / os.environ["LIB_DIR"] / "pkgconfig" / "gpubridge-client.pc"
        flags = shlex.split(subprocess.check_output(["pkg-config", "--cflags", package], text=True))
        fragments: list[Block] = []
        for page in read_manual():
            yield from check_page(page, flags, fragments)
        source, misplaced = join_fragments(fragments)
        yield from misplaced
        yield from check_source(f"{FRAME.name} with {len(fragments)} fragments", source, flags)


if __name__ == "__main__":
    exit_with(problems())

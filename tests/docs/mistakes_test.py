"""Each of the usual mistakes with a grain gives one compile error, which says what to do.

A wrong message to a typed handle does not compile either.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator

from installation import compiler
from manual import ROOT, exit_with

HEAD = """#include <gpubridge/grain_set.hpp>
namespace gb = gpubridge;
extern gb::cluster nodes;
"""
HOST = "auto type = gb::host<g>();"
CALL = 'auto answer = nodes.grain<g>("").call<&g::m>({});'.format


def grain(members: str) -> str:
    return f'struct g {{ {members} }}; GPUBRIDGE_GRAIN(g, "g", m);'


# The code, and a part of its error.
MISTAKES = [
    ("struct g { void m(); };" + HOST + CALL(""), "this type is no grain"),
    (
        grain("void m(); void n();") + 'auto answer = nodes.grain<g>("").call<&g::n>();',
        "does not list this method",
    ),
    (
        grain('void m(gb::grain_context& self) { self.remind<&g::n>("r", {}); } void n();') + HOST,
        "does not list this method",
    ),
    (grain("void m(int, int);") + CALL("1"), "another number of arguments"),
    (grain("void m(int);") + CALL('"one"'), "does not convert to the method's parameter"),
    ("struct p {int x;};" + grain("void m(p);") + HOST + CALL("p{}"), "type cannot be sent"),
    ("struct p {int x;};" + grain("gb::task<p> m();") + HOST + CALL(""), "type cannot be sent"),
    ("struct p {int x;};" + grain("void m(std::vector<p>);") + HOST, "type cannot be sent"),
    ('struct p {int x;}; void f() { nodes.publish("t", p{}); }', "type cannot be sent"),
    (grain("void m(std::span<const gb::buffer<float>>);") + HOST, "a buffer cannot be"),
    (
        grain("void m(gb::buffer<int>);") + "auto all = nodes.grains<g>({}).call<&g::m>(nullptr);",
        "a buffer cannot be",
    ),
    (grain("void m(int, gb::grain_context&);") + HOST, "takes its context as"),
    (grain("void m(int&);") + HOST, "cannot change its caller's arguments"),
    (grain("explicit g(int); void m();") + HOST, "no default constructor"),
    (grain("void m();") + "GPUBRIDGE_INTERLEAVED(g, m);" + HOST, "only a const method"),
    (
        grain("void m(); void n() const;") + "GPUBRIDGE_INTERLEAVED(g, n);" + HOST,
        "names a method that GPUBRIDGE_GRAIN does not",
    ),
    (
        grain(
            "auto m(gb::grain_context& self, int) -> gb::future<void> {"
            'return self.subscribe<&g::m>("t"); }'
        )
        + HOST,
        "takes one gb::result<T>",
    ),
    (
        grain("void m();") + "auto sum = nodes.grains<g>({}).reduce<&g::m>(0, std::plus());",
        "no answer to reduce",
    ),
]


def compile_errors(source: str) -> list[str]:
    flags = shlex.split(os.environ["CAF_FLAGS"])
    command = [*compiler(), "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", *flags]
    done = subprocess.run(
        [*command, "-x", "c++", "-"], input=source, capture_output=True, encoding="utf-8"
    )
    return re.findall(r"error: (.*)", done.stderr)


def wrong_messages() -> Iterator[str]:
    def send(handle: str, request: str) -> str:
        return f"void f(typed::{handle} to, {request} m) {{ caf::anon_send(to, m); }}\n"

    head = "#include <caf/send.hpp>\n#include <gpubridge/caf/typed.hpp>\n"
    head += "using namespace gpubridge::msg;\n"
    right = {"device": "launch", "compiler": "build", "grain": "call", "feed": "items"}
    wrong = {"device": "call", "compiler": "compile", "grain": "items", "feed": "upload"}
    source = head + "".join(send(*each) for each in [*right.items(), *wrong.items()])
    errors = compile_errors(source)
    if len(errors) != len(wrong) or not all("does not accept" in each for each in errors):
        yield f"{len(wrong)} wrong messages and {len(right)} right ones gave: {errors}"


def problems() -> Iterator[str]:
    yield from wrong_messages()
    # One source, as the headers take far longer than any mistake.
    source = HEAD + "".join(
        f"namespace case_{number} {{ {code} }}\n" for number, (code, _) in enumerate(MISTAKES)
    )
    errors = compile_errors(source)
    for code, wanted in MISTAKES:
        found = [each for each in errors if "gpubridge: " in each and wanted in each]
        if found:
            errors.remove(found[0])
        else:
            yield f"no error says '{wanted}' for: {code}"
    for each in errors:
        yield f"one error too many: {each}"


if __name__ == "__main__":
    exit_with(problems())

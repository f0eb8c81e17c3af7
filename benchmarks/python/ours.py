"""The Python client's side of main.cpp: ours.py ADDRESS SOURCE."""

import sys

import numpy as np
from rounds import serve

import gpubridge as gb

cluster = gb.connect(sys.argv[1])
add = cluster.compile(sys.argv[2]).kernel("add")
queue = cluster.device().queue()
one_thread = gb.grid(1, 1)
total = queue.allocate((), np.int64)
launches = 0
data = np.full(64 << 20, 7, np.uint8)
back = data.copy()
memory = queue.upload(data)


def call(count: int) -> None:
    global launches
    for _ in range(count):
        queue.launch(add, one_thread, total, 1)
        queue.flush().get()
    launches += count


def pipeline(count: int) -> None:
    global launches
    for _ in range(count):
        queue.launch(add, one_thread, total, 1)
    queue.flush().get()
    launches += count


def write(count: int) -> None:
    for _ in range(count):
        queue.write(memory, data)
        queue.flush().get()


def read(count: int) -> None:
    for _ in range(count):
        back[-1] = 0
        queue.download(memory, out=back).get()


def download(count: int) -> None:
    for _ in range(count):
        back[-1] = queue.download(memory).get()[-1]


serve(
    sys.stdout,
    {each.__name__: each for each in (call, pipeline, write, read, download)},
    lambda: bool(queue.download(total).get() == launches and back[-1] == 7),
)

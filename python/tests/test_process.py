"""Ctrl-C, forks and exits, each in an interpreter of its own."""

import pytest

from support import output_of, run_script

STUCK = """
import asyncio, signal, threading
queue = cluster.device().queue()
flag = queue.allocate(1, "i4")
queue.launch(cluster.compile(KERNELS).kernel("spin"), gb.grid(1, 1), flag)

def release():
    other = queue.device.queue()
    other.write(flag, [1])
    other.flush().get()

def flood():
    while True:
        queue.fill(flag, 1)

async def await_flush():
    await queue.flush()
"""


@pytest.fixture(params=["remote", "embedded"])
def opening(request, address):
    """The expression that gives a cluster."""
    remote = f"gb.connect({address!r}, node_timeout=60)"
    return remote if request.param == "remote" else "gb.embedded(devices=['cpu'])"


def test_ctrl_c_ends_any_wait_and_the_queue_goes_on(opening):
    script = f"""cluster = {opening}{STUCK}
signal.signal(signal.SIGINT, signal.default_int_handler)
waits = [
    queue.flush().get,
    lambda: asyncio.run(await_flush()),
    lambda: queue.upload(np.ones(2**22)),
    cluster.subscribe("quiet").next().get,
    flood,
]
for wait in waits:
    try:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        wait()
    except KeyboardInterrupt:
        print("interrupted")
release()
print(queue.download(queue.upload([7])).get())"""
    assert output_of(script) == "interrupted\n" * 5 + "[7]\n"


def test_a_signal_whose_handler_returns_does_not_end_the_wait(opening):
    script = f"""cluster = {opening}{STUCK}
signal.signal(signal.SIGALRM, lambda *_: release())
signal.setitimer(signal.ITIMER_REAL, 0.2)
print(queue.flush().get())"""
    assert output_of(script) == "None\n"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 0),
        ("sys.exit(3)", 3),
        ("import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(queue))", 0),
        ("threading.Thread(target=queue.flush().get, daemon=True).start()", 0),
        ("threading.Thread(target=flood, daemon=True).start(); time.sleep(0.3)", 0),
        ("threading.Thread(target=busy, daemon=True).start(); time.sleep(0.3)", 0),
    ],
    ids=["plain", "status", "leaked", "waiting", "flooding", "busy"],
)
def test_an_exit_with_work_in_flight_is_quiet(opening, ending, status):
    script = f"""cluster = {opening}{STUCK}
def busy(other=cluster.device().queue(), values=np.ones(2**18)):
    while True:
        other.download(other.upload(values)).get()

class SlowToGo:  # Gives daemon threads the time to ask for the GIL.
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

sys.slow = SlowToGo()
download = queue.download(queue.upload(np.ones(2**22), wait=False))
{ending}"""
    done = run_script(script)
    assert (done.returncode, done.stderr) == (status, "")


def test_a_forked_child_leaves_its_parents_work_alone(opening):
    script = f"""cluster = {opening}{STUCK}
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
download = queue.download(queue.upload(np.ones(2**22), wait=False))
if (child := os.fork()) == 0:
    for inherited in (download.get, flag.numpy, lambda: asyncio.run(await_flush())):
        try:
            inherited()
        except gb.StaleHandleError:
            print("stale")
    print({opening}.scatter(np.arange(5)).reduce("sum").get())
    sys.exit(0)
print(os.waitpid(child, 0)[1])
release()
print(download.get().sum())"""
    assert output_of(script).split() == ["stale"] * 3 + ["10", "0", "4194304.0"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes_shares_buffers_and_errors(address, tmp_path, method):
    (tmp_path / "worker.py").write_text(f"""
import gpubridge as gb
def total(claim):
    return gb.connect({address!r}, node_timeout=60).adopt(claim).numpy().sum()
def fail():
    gb.connect({address!r}, node_timeout=60).compile("nonsense").ready().get()
""")
    script = f"""cluster = gb.connect({address!r}, node_timeout=60){STUCK}
import multiprocessing, warnings
warnings.simplefilter("ignore", DeprecationWarning)
sys.path.append({str(tmp_path)!r})
import worker
other = cluster.device().queue()
claims = [other.share(other.upload(np.arange(n))) for n in (3, 4, 5)]
with multiprocessing.get_context({method!r}).Pool(2) as pool:
    print(*pool.map(worker.total, claims))
    try:
        pool.apply(worker.fail)
    except gb.CompileFailedError as error:
        print(error.code)
release()
queue.flush().get()"""
    assert output_of(script) == "3 6 10\ncompile_failed\n"

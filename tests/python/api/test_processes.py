"""What needs a process of its own: exit, fork, Ctrl-C and the redirection of imports."""

import signal
import sys
import textwrap

import numpy as np
import pytest
from onnx.helper import make_node

from programs import ROOT, SIGNAL_LATER, finish, run_python, start_python
from support import make_model

PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np
import inferq
model = inferq.load({str(ROOT / "demo" / "digits.onnx")!r})
x = np.load({str(ROOT / "demo" / "images.npy")!r})[:1]
queue = inferq.Queue(model, depth=4)
{SIGNAL_LATER}
"""


def run_program(text):
    output, errors = run_python("-W", "ignore", "-c", PRELUDE + textwrap.dedent(text))
    assert errors == ""
    return output.split()


def test_exit_delivers_what_is_in_flight():
    program = "for i in range(4): queue.submit(x.copy(), lambda _, i, e: print(i, e), i, True)"
    assert sorted(run_program(program)) == ["0", "1", "2", "3"] + ["None"] * 4


@pytest.mark.parametrize(
    "program",
    [
        "def again(*_): queue.submit(x, again)\nfor _ in range(4): again()",
        "def go():\n while True: queue.submit(x)\nthreading.Thread(target=go, daemon=1).start()",
        "queue.submit(x, lambda *_: threading.Event().wait()); queue.submit(x)",
        "results = model.map([x] * 99, share_inputs=True); next(results)",
    ],
    ids=["endless callbacks", "daemon producer", "stuck callback", "unfinished map"],
)
def test_exit_is_clean(program):
    assert run_program(program + "\ntime.sleep(0.02); print('leaving')") == ["leaving"]


def test_a_forked_child_has_none_of_its_parents_requests():
    words = run_program("""
        expected = model(x)[0]
        release = threading.Event()
        for _ in range(4):
            queue.submit(x, lambda *_: (release.wait(), print("parent", flush=True)))
        if os.fork() == 0:
            signal.alarm(30)
            queue.wait_all()
            queue.submit(x, lambda *_: print("child", flush=True))
            queue.wait_all()
            sys.exit(not np.array_equal(model.submit(x).result()[0], expected))
        assert os.wait()[1] == 0
        release.set()
    """)
    assert words == ["child"] + ["parent"] * 4


PEERS = f"""
import inferq.onnxruntime, inferq.openvino
path = {str(ROOT / "demo" / "digits.onnx")!r}
session = inferq.onnxruntime.InferenceSession(path)
compiled = inferq.openvino.compile_model(path)
jobs, request = inferq.openvino.AsyncInferQueue(compiled, 2), compiled.create_infer_request()
entered, release = threading.Event(), threading.Event()
def hold(_, word):
    entered.set(), word == "child" or release.wait(), print(word, flush=True)
jobs.set_callback(hold)
jobs.start_async(x, "parent"), jobs.start_async(x, "parent")
# Runs end in any order, so the rest start once the delivery thread is held.
entered.wait()
request.set_callback(lambda _: None)
request.start_async(x)
"""


def test_a_forked_child_can_use_the_peers_interfaces():
    program = """
        session.run_async(None, {"image": x}, lambda *_: print("parent", flush=True), None)
        if os.fork() == 0:
            signal.alarm(30)
            jobs.wait_all()
            for _ in range(3):
                jobs.start_async(x, "child")
            jobs.wait_all()
            try:
                request.wait()
            except RuntimeError as error:
                print(str(error).split()[-1], request.infer(x)[0].argmax())
            session.run_async(None, {"image": x}, lambda y, *_: print(y[0].argmax()), None)
            sys.exit()
        assert os.wait()[1] == 0
        release.set()
    """
    words = run_program(PEERS + textwrap.dedent(program))
    assert words == ["child"] * 3 + ["canceled", "6", "6"] + ["parent"] * 3


def test_ctrl_c_interrupts_the_waits_of_the_peers_interfaces():
    program = """
        def flood():
            while True:
                session.run_async(None, {"image": x}, lambda *_: None, None)
        for wait in jobs.wait_all, jobs.start_async, jobs.get_idle_request_id, request.wait, flood:
            try:
                signal_later(0.05)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
        release.set()
        jobs.wait_all()
    """
    assert run_program(PEERS + textwrap.dedent(program)) == ["interrupted"] * 5 + ["parent"] * 2


def test_ctrl_c_interrupts_waits():
    words = run_program("""
        release = threading.Event()
        for _ in range(4):
            queue.submit(x, lambda *_: release.wait())
        for wait in (queue.wait_all, lambda: queue.submit(x), model.submit(x).result):
            try:
                signal_later(0.05)
                wait()
            except KeyboardInterrupt:
                print(queue.outstanding)
        release.set()
    """)
    assert words == ["4"] * 3


@pytest.fixture
def endless(tmp_path):
    """The lines that load a model which outlasts any test, and make its input."""
    nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(5000)]
    path = tmp_path / "endless.onnx"
    path.write_bytes(make_model(nodes, {"v0": np.eye(1024, dtype=np.float32)}, ["v5000"]))
    return f"path = {str(path)!r}; endless = inferq.load(path); big = np.eye(1024, dtype='f4')\n"


def test_a_request_without_a_callback_across_ctrl_c_and_a_fork(endless):
    program = """
        import inferq.openvino
        request = inferq.openvino.compile_model(path).create_infer_request()
        request.start_async(big)
        try:
            signal_later(0.05)
            request.wait()
        except KeyboardInterrupt:
            print(request.wait_for(0), flush=True)
        if os.name == "nt" or (os.fork() and os.wait()):
            request.cancel()
        try:
            request.wait()
        except RuntimeError as error:
            print(str(error).split()[-1])
    """
    processes = 1 if sys.platform == "win32" else 2
    assert run_program(endless + textwrap.dedent(program)) == ["False"] + ["canceled"] * processes


def test_signals_are_served_during_runs(endless):
    program = """
        import inferq.onnxruntime, inferq.openvino
        session = inferq.onnxruntime.InferenceSession(path)
        request = inferq.openvino.Core().compile_model(path).create_infer_request()

        def interrupt(wait, number=signal.SIGINT):
            try:
                signal_later(0.02, number)
                wait()
            except BaseException as error:
                print(type(error).__name__)

        interrupt(lambda: endless(big))
        interrupt(lambda: endless.profile(big))
        interrupt(lambda: next(endless.map([big])))
        interrupt(lambda: endless.start(big).result())
        interrupt(lambda: session.run(None, {"v0": big}))
        interrupt(lambda: request.infer(big))
        signal.signal(signal.SIGTERM, lambda *_: (model(x), 1 / 0))
        interrupt(lambda: session.run(None, {"v0": big}), signal.SIGTERM)
        print(model.submit(x).result()[0].shape[0])
    """
    words = run_program(endless + textwrap.dedent(program))
    assert words == ["KeyboardInterrupt"] * 6 + ["ZeroDivisionError", "1"]


def test_a_child_is_not_left_waiting_for_its_parents_runs(endless):
    program = """
        def fork(*_):
            if os.fork():
                raise InterruptedError(os.wait()[1])
            signal.alarm(30)

        signal.signal(signal.SIGUSR1, fork)
        queue.submit(x, lambda *_: time.sleep(0.5))
        future = model.submit(x)
        future.request.result()
        signal_later(0.1, signal.SIGUSR1)
        try:
            endless(big)
        except inferq.CancelledError:
            print(future.exception())
        except InterruptedError as error:
            print(error)
    """
    assert run_program(endless + textwrap.dedent(program)) == ["None", "0"]


def test_the_watchdog_reports_a_callback_that_blocks_delivery():
    program = PRELUDE + textwrap.dedent("""
        def block(*_):
            inferq.set_watchdog(0.02)
            while not model.statistics()["stalls"]:
                time.sleep(0.01)
            time.sleep(0.1)
        queue.submit(x, block)
        queue.wait_all()
    """)
    errors = run_python("-c", program)[1]
    assert "digits.onnx: a callback has not returned" in errors
    assert errors.count("(inferq-deliver)") == 1


def test_both_interfaces_need_only_numpy():
    words = run_program(f"""
        import inferq.onnxruntime, inferq.openvino
        path = {str(ROOT / "demo" / "digits.onnx")!r}
        print(inferq.onnxruntime.InferenceSession(path).run(None, {{"image": x}})[0].argmax())
        print(inferq.openvino.compile_model(path)(x)[0].argmax())
        print(*{{"onnxruntime", "openvino", "onnx", "ml_dtypes"}} & set(sys.modules))
    """)
    assert words == ["6", "6"]


def test_the_asynchronous_example():
    output, _ = run_python(ROOT / "examples" / "onnxruntime_async.py", "--runs", 200)
    assert output.startswith("200 runs")


def test_the_endless_example_ends_on_ctrl_c():
    process = start_python(ROOT / "examples" / "onnxruntime_loop.py")
    first_line = process.stdout.readline()
    process.send_signal(signal.SIGINT)
    output, errors = finish(process)
    assert first_line == "running on CPUExecutionProvider\n"
    assert "ms each" in output
    assert "CUDAExecutionProvider" in errors

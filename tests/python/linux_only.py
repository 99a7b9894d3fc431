"""The tests that are skipped on Windows, each by the start of its name and with the reason."""

FORK = "Windows has no fork"
LINKS = "Wine makes no symbolic links, and Windows needs a privilege for them"
CUDA = "the CUDA device runs only on Linux"
PROC = "it reads /proc"
TERMINAL = "it needs a pseudo-terminal"

SKIPPED = {
    "api/test_idioms.py::test_a_model_goes_to_worker_processes[fork": FORK,
    "api/test_processes.py::test_a_forked_child": FORK,
    "api/test_processes.py::test_a_child_is_not_left_waiting": FORK,
    "devices/test_cuda_quantized.py": CUDA,
    "devices/test_cuda_split.py": CUDA,
    "devices/test_nvidia_libraries.py": CUDA,
}


def reason_to_skip(test):
    """Takes pytest's id of a test."""
    name = test.partition("tests/python/")[2]
    return next((reason for start, reason in SKIPPED.items() if name.startswith(start)), None)

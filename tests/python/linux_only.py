"""The tests that are skipped on Windows, each by the start of its name and with the reason."""

FORK = "Windows has no fork"
LINKS = "Wine makes no symbolic links, and Windows needs a privilege for them"
CUDA = "the CUDA device runs only on Linux"
FIFOS = "Windows has no mkfifo"
NAMES = "Windows allows no such file name"
TERMINAL = "it needs a pseudo-terminal"

SKIPPED = {
    "api/test_idioms.py::test_pools_of_processes[fork": FORK,
    "api/test_processes.py::test_a_forked_child": FORK,
    "api/test_processes.py::test_a_child_is_not_left_waiting": FORK,
    "api/test_processes.py::test_the_endless_example": "it sends SIGINT to another process",
    "command/test_command.py::test_errors[check model.onnx --device CUDA": CUDA,
    "command/test_command.py::test_errors[check model.onnx --device cuda": CUDA,
    "command/test_command_bench.py::test_json_keeps_names_as_text": NAMES,
    "command/test_command_bench.py::test_progress_is_shown_on_a_terminal": TERMINAL,
    "command/test_command_bench.py::test_the_report_is_that_of": "it runs a script by its #! line",
    "command/test_command_run.py::test_files_are_shown_in_order": NAMES,
    "command/test_command_run.py::test_bad_files_do_not_lose_the_rest": LINKS,
    "command/test_command_run.py::test_nothing_is_overwritten[links": LINKS,
    "command/test_command_run.py::test_nothing_is_overwritten[y links": LINKS,
    "command/test_command_run.py::test_nothing_is_overwritten[y -o joined": LINKS,
    "command/test_command_run.py::test_a_failed_write": "it needs setrlimit",
    "command/test_command_run.py::test_an_interrupted_run": TERMINAL,
    "devices/test_batching.py::test_each_request_keeps_its_state_and_its_memory[cuda": CUDA,
    "devices/test_batching.py::test_fed_defaults_stay_with_their_requests[cuda": CUDA,
    "devices/test_batching.py::test_texts_of_different_lengths_are_joined[cuda": CUDA,
    "devices/test_devices.py::test_the_cuda_provider_is_our_own_device": CUDA,
    "devices/test_cuda_quantized.py": CUDA,
    "devices/test_cuda_split.py": CUDA,
    "devices/test_nvidia_libraries.py": CUDA,
    "formats/test_external_data.py::test_the_hubs_cache": LINKS,
    "formats/test_external_data.py::test_an_ir_in_the_hubs_cache": LINKS,
    "formats/test_external_data.py::test_links_out_of_the_repository": LINKS,
    "formats/test_external_data.py::test_a_named_folder_is_a_boundary_too": LINKS,
    "formats/test_onnx_reader.py::test_external_data_in_the_hugging_face_cache": LINKS,
    "formats/test_onnx_reader.py::test_external_data_stays_in_the_models_folder[link": LINKS,
    "formats/test_onnx_reader.py::test_external_data_stays_in_the_models_folder[folder": LINKS,
    "formats/test_onnx_reader.py::test_a_wrong_file_is_named[<lambda>-NotFoundError-not a": FIFOS,
    "ops/test_conformance.py::test_node_cases_on_the_cuda_device": CUDA,
    "runtime/test_load_log.py::test_a_line_names_the_precision": NAMES,
    "runtime/test_stress.py::test_interpreters_that_load_submit_and_exit": FORK,
    "runtime/test_stress.py::test_memory_returns_after_a_peak": "it reads /proc",
}


def reason_to_skip(test):
    """Takes pytest's id of a test."""
    name = test.partition("tests/python/")[2]
    return next((reason for start, reason in SKIPPED.items() if name.startswith(start)), None)

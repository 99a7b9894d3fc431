"""Whether other forms of a model, IR or quantized, behave as they should."""

from bench import accuracy, inputs, probes
from bench.accuracy import Outputs
from bench.models import model_path
from bench.results import RATE
from bench.scaling.trial import Finding, Trial, ratio_at_least, workload_job
from bench.setups import LATENCY_PEERS, OPENVINO_LATENCY, Setup
from bench.worker import Job, call_fresh
from bench.workloads import MAIN

QUESTION_MODELS = ("distilbert-dynamic8.onnx", "distilbert-nncf8.onnx", "distilbert-nncf8.xml")


def _outputs(job: Job) -> Outputs:
    return call_fresh(job, probes.blocking_outputs)


def ir(trial: Trial) -> list[Finding]:
    own = Setup(trial.queue_module)
    findings = []
    for workload in MAIN:
        if workload.float_file is not None or workload.run_async:
            continue
        name, stem = workload.name, workload.file.removesuffix(".onnx")
        files = (f"{stem}.xml", f"{stem}-fp16.xml")
        onnx_rate, *rates = trial.rates(*(workload_job(own, name, file) for file in (None, *files)))
        for file, rate in zip(files, rates, strict=True):
            error = accuracy.relative_error(
                _outputs(workload_job(own, name, file)),
                _outputs(workload_job(OPENVINO_LATENCY, name, file)),
            )
            findings += [
                ratio_at_least(f"{name}: {file} over ONNX", rate, onnx_rate, RATE, 0.95),
                Finding(
                    f"{name}: {file}, error against OpenVINO", error, accuracy.F32_ERROR, False
                ),
            ]
    return findings


def _spans(job: Job) -> list[tuple[int, int]]:
    return [(int(starts.argmax()), int(ends.argmax())) for starts, ends in _outputs(job)]


def answers(trial: Trial) -> list[Finding]:
    """The peers round differently and may disagree, so an answer counts if either gives it."""
    feeds = inputs.questions(model_path("distilbert-questions.json"))
    findings = []
    for file in QUESTION_MODELS:
        peers = LATENCY_PEERS if file.endswith(".onnx") else (OPENVINO_LATENCY,)
        setups = (Setup(trial.queue_module), *peers)
        spans = [_spans(Job(setup, model_path(file), feeds)) for setup in setups]
        same = sum(own in theirs for own, *theirs in zip(*spans, strict=True))
        title = f"{file}: answers that a peer gives too"
        findings.append(Finding(title, same / len(feeds), 1.0, True, f"{same} of {len(feeds)}"))
    return findings

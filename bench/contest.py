"""Runs set-ups against each other on one workload, after checking their outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from bench import accuracy, probes
from bench.accuracy import Outputs
from bench.inputs import Feed
from bench.models import model_path
from bench.setups import ONNXRUNTIME_PER_CORE, Setup
from bench.worker import EngineError, Job, Worker, call_fresh, started
from bench.workloads import Workload


@dataclass
class Field:
    """The workers that may be timed, their errors, and what there is to say about the others."""

    workers: list[Worker] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Contest:
    """A workload, with its feeds and reference outputs made once for all its figures."""

    workload: Workload
    use_ir: bool = False  # engines that can are given an f32 model's IR form

    @cached_property
    def feeds(self) -> list[Feed]:
        return self.workload.feeds()

    @cached_property
    def reference(self) -> Outputs:
        """The float model's outputs on ONNX Runtime's one thread: more can tip a forest's ties."""
        path = model_path(self.workload.float_file or self.workload.file)
        return call_fresh(Job(ONNXRUNTIME_PER_CORE, path, self.feeds), probes.blocking_outputs)

    def jobs(self, setups: Sequence[Setup]) -> list[Job]:
        """Returns a job for each set-up that can read the model."""
        jobs = []
        for setup in setups:
            file = self.workload.file
            if setup.engine == "openvino" and not self.workload.on_openvino:
                continue
            if setup.engine == "onnxruntime":
                if not file.endswith(".onnx"):
                    continue
            elif self.use_ir and self.workload.float_file is None and self.workload.on_openvino:
                file = file.removesuffix(".onnx") + ".xml"
            job = Job(setup, model_path(file), self.feeds, self.workload.share_inputs)
            if setup.engine == "inferq" and self.workload.run_async:
                job = replace(job, setup=replace(setup, run_async=True), share_inputs=False)
            jobs.append(job)
        return jobs

    def _error_bound(self, setup: Setup, first_peer_error: float) -> float:
        if self.workload.float_file is not None:
            return accuracy.INT8_ERROR_FACTOR * first_peer_error
        bounds = {"f32": accuracy.F32_ERROR, "i16": accuracy.I16_ERROR}
        return bounds.get(setup.precision or "bf16", accuracy.BF16_ERROR)

    @contextmanager
    def checked(self, setups: Sequence[Setup], probe: Callable[..., Outputs]) -> Iterator[Field]:
        """Starts the set-ups and checks what `probe` gives. The first must be a peer.

        inferq is not timed if it fails or is wrong. A peer that is less exact stays in, with a
        note, so that the check can never lower the baseline.
        """
        reference = self.reference
        with started(self.jobs(setups)) as workers:
            for worker in workers:
                worker.send(probe)
            result = Field()
            for worker in workers:
                self._admit(worker, reference, result)
            yield result

    def _admit(self, worker: Worker, reference: Outputs, result: Field) -> None:
        own = worker.setup.engine == "inferq"
        try:
            error = accuracy.relative_error(worker.receive(), reference)
        except EngineError as failure:
            if not own:
                raise
            result.notes.append(str(failure))
            return
        bound = self._error_bound(worker.setup, result.errors[0] if result.errors else error)
        if error > bound:
            result.notes.append(f"{worker.setup.label}: error {error:.3g} is over {bound:.3g}")
            if own:
                return
        result.workers.append(worker)
        result.errors.append(error)

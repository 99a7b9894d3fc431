"""PyTorch at its quickest for batch 1: a stream and a CUDA graph for each request in flight."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import torch
from torch import nn

from bench.drivers import Deliver, Requests
from bench.inputs import Array, Feed

WARM_UP_RUNS = 2


def _shapes(feed: Feed) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in feed.values())


class Replay:
    """The upload, the module and the download as one graph, between pinned buffers."""

    def __init__(self, module: nn.Module, feed: Feed, stream: torch.cuda.Stream) -> None:
        self._pinned = [torch.from_numpy(array).pin_memory() for array in feed.values()]

        def forward() -> torch.Tensor:
            result = module(*(tensor.cuda(non_blocking=True) for tensor in self._pinned))
            return result[0] if isinstance(result, tuple) else result

        with torch.no_grad(), torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                result = forward()
            self._result = torch.empty(result.shape, pin_memory=True)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=stream):
                self._result.copy_(forward(), non_blocking=True)
        self.inputs = [tensor.numpy() for tensor in self._pinned]
        self.outputs = [self._result.numpy()]


class Slot:
    """One request in flight. Its result is read in place, before the next overwrites it."""

    def __init__(self, module: nn.Module, feeds: Sequence[Feed]) -> None:
        self._stream = torch.cuda.Stream()
        self._replays = {_shapes(feed): Replay(module, feed, self._stream) for feed in feeds}
        self._pending: tuple[list[Array], int] | None = None

    def start(self, feed: Feed, number: int) -> None:
        replay = self._replays[_shapes(feed)]
        for pinned, array in zip(replay.inputs, feed.values(), strict=True):
            np.copyto(pinned, array)
        torch.cuda.set_stream(self._stream)
        replay.graph.replay()
        self._pending = replay.outputs, number

    def finish(self, deliver: Deliver) -> None:
        if self._pending:
            self._stream.synchronize()
            deliver(*self._pending)
            self._pending = None


class GraphDriver:
    """Drives the slots in turn from one thread, or each from a thread of its own."""

    def __init__(self, slots: Sequence[Slot], threaded: bool) -> None:
        self._groups = [[slot] for slot in slots] if threaded else [list(slots)]
        self._callers = ThreadPoolExecutor(len(self._groups))

    def run(self, feed: Feed) -> list[Array]:
        results: list[Array] = []
        self.stream(iter([(0, feed)]), lambda outputs, _: results.extend(outputs))
        return results

    def stream(self, requests: Requests, deliver: Deliver) -> None:
        def drive(slots: Sequence[Slot]) -> None:
            for slot, (number, feed) in zip(cycle(slots), requests):
                slot.finish(deliver)
                slot.start(feed, number)
            for slot in slots:
                slot.finish(deliver)

        list(self._callers.map(drive, self._groups))

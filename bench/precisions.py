"""python -m bench.precisions: the errors of i16 and bf16 against f32, on every trained model."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import inferq
from bench import accuracy, inputs, report
from bench.decoding.files import cached_decoder
from bench.decoding.programs import random_tokens
from bench.inputs import Feed
from bench.models import model_path
from bench.workloads import WORKLOADS

# i16 should have at most this share of bf16's error.
SHARE_OF_BF16 = 0.25

TRAINED = (
    "minilm",
    "cross-encoder-b16",
    "vit-b1",
    "resnet50",
    "silero-vad",
    "magika",
    "rapidocr-detector",
    "rapidocr-turner",
    "rapidocr-reader",
    "piper",
    "whisper-encoder",
    "whisper-step",
    "distilgpt2-prompt",
    "distilgpt2-step",
)
RANDOM = ("mobilenet", "mobilenet-small")

Case = tuple[str, Path, list[Feed]]


def _cases(libraries_python: str) -> Iterator[Case]:
    texts: Callable[..., list[Feed]] = partial(inputs.tokens, (64, 128, 256), 4)
    yield "bert", model_path("bert.onnx"), texts()
    yield "bert-cropped", model_path("bert-cropped.onnx"), texts()
    questions = inputs.questions(model_path("distilbert-questions.json"))
    yield "distilbert", model_path("distilbert.onnx"), questions
    yield "distilbert-sst2", model_path("distilbert-sst2.onnx"), texts(inputs.DISTILBERT_INPUTS)
    prompt = {"input_ids": random_tokens(1, 128)}
    mask = prompt["input_ids"] > 0
    prompt |= {"attention_mask": mask.astype("i8"), "position_ids": mask.cumsum(-1) - 1}
    yield "smollm-f32", cached_decoder("smollm-f32", libraries_python).path(), [prompt]
    for name in TRAINED + RANDOM:
        yield name, model_path(WORKLOADS[name].file), WORKLOADS[name].feeds()


def _outputs(path: Path, feeds: list[Feed], precision: str) -> accuracy.Outputs:
    with inferq.load(path, precision=precision) as model:
        results = []
        for feed in feeds:
            has_state = len(feed) < len(model.inputs)
            outputs = model(feed, state=model.state()) if has_state else model(feed)
            results.append([each for each in outputs.values() if each is not None])
        return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.precisions", description=__doc__)
    parser.add_argument(
        "--libraries-python",
        default=sys.executable,
        help="a Python with optimum, which exports SmolLM2 if it is not in the cache",
    )
    rows = [["Model", "i16", "bf16", "bf16 over i16"]]
    missed = []
    for name, path, feeds in _cases(parser.parse_args().libraries_python):
        exact, i16, bf16 = (_outputs(path, feeds, each) for each in ("f32", "i16", "bf16"))
        ours, theirs = accuracy.relative_error(i16, exact), accuracy.relative_error(bf16, exact)
        if not theirs:
            raise SystemExit(f"{name}: bf16 gave f32's results; this needs a CPU with AVX512-BF16")
        times = f"{theirs / ours:.1f}" if ours else "-"
        rows.append([f"`{name}`", f"{ours:.1e}", f"{theirs:.1e}", times])
        if not ours <= SHARE_OF_BF16 * theirs:
            missed.append(name)
    print(report.table(rows))
    print(f"\nOver {SHARE_OF_BF16} of bf16's error: {', '.join(missed) or 'none'}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

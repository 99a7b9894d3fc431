"""What each section of the benchmark measures."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.decoding import engines, probes
from bench.decoding.engines import BINDING, GENAI, NATIVE, ONNXRUNTIME, OPENVINO, ROUNDED, Engine
from bench.decoding.files import FLOAT_FILES, INT4_FILES, INT4_GENAI, INT4_IR, SMOLLM, TINY, Decoder
from bench.decoding.limit import Machine, measure_bandwidth
from bench.decoding.probes import WARM_STEPS
from bench.decoding.session import Session, Trial
from bench.inputs import Array
from bench.limit import measure_peak
from bench.setups import core_count
from bench.worker import EngineError

SIZES = {
    "short": 32,
    "medium": 512,
    "long": 2048,
    "batched": 256,
    "steps": 32,
    "generated": 96,
    "compared": 24,
    "text": 300,
    "sequences": 1000,
    "near": 1024,
    "far": 8180,  # with its steps, just under the model's 8,192 positions
}
# Only to see that everything runs.
SMOKE_SIZES = dict(zip(SIZES, (4, 6, 8, 8, 2, 2, 2, 10, 8, 4, 8), strict=True))

BATCH = 8
TEXT_PROMPT = 8
FAR_STEPS = 8
# The other engines' prompts take the same path as one of these.
PROMPTED = {INT4_IR: (OPENVINO, NATIVE, ROUNDED), INT4_GENAI: (GENAI, ONNXRUNTIME, NATIVE)}

OPENVINO_F32: dict[str, object] = {
    "INFERENCE_PRECISION_HINT": "f32",
    "KV_CACHE_PRECISION": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
}
OPENVINO_SETTINGS: dict[str, dict[str, object]] = {
    "KV cache f16": {"KV_CACHE_PRECISION": "f16"},
    "KV cache u8": {"KV_CACHE_PRECISION": "u8"},
    "activation group 32": {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "32"},
}


def _table_engines(session: Session, file: str) -> list[Engine]:
    listed = engines.FOR_IR if file == INT4_IR else engines.FOR_GENAI
    rounding = {name: value for name, value in session.results.rounding.items() if value != "f32"}
    return [engine.given(**rounding) if engine == ROUNDED else engine for engine in listed]


def _table_of(session: Session, file: str, machine: Machine) -> None:
    sizes, options = session.results.sizes, session.options
    listed = _table_engines(session, file)
    prompted = [engine.name for engine in (listed if options.all_prompts else PROMPTED[file])]
    steps = sizes["steps"]
    turn = WARM_STEPS + steps

    def record(trials: list[Trial], rounds: int, batch: int, context: float, new: int) -> None:
        first = len(session.results.figures)
        session.measure(file, trials, rounds)
        for figure in session.results.figures[first:]:
            rounds_cache = figure.engine in (OPENVINO.name, ROUNDED.name)
            cache = session.results.rounding.get("kv_cache", "f32") if rounds_cache else "f32"
            weights = session.decoder(file).weight_bytes()
            figure.limit = machine.limit(weights, cache, batch, context, new)

    def decode(case: str, batch: int, context: int, room: int) -> None:
        arguments = batch, context, steps, room
        trials = [Trial(case, engine, probes.decoding_speed, arguments) for engine in listed]
        record(trials, options.rounds, batch, context + room / 2, 1)

    # A short context is filled again for each round. The others go on from the last.
    decode(f"context {sizes['short']}", 1, sizes["short"], turn)
    room = options.rounds * turn
    for length, rounds in (sizes["medium"], options.rounds), (sizes["long"], options.long_rounds):
        trials = [
            Trial(f"prompt {length}", engine, probes.prompt_speed, (length, room))
            for engine in listed
            if engine.name in prompted
        ]
        record(trials, rounds, 1, 0, length)
        decode(f"context {length}", 1, length, room)
    decode(f"batch of {BATCH} at {sizes['batched']}", BATCH, sizes["batched"], room)


def table(session: Session) -> None:
    """Decoding and prompts of the int4 files."""
    results = session.results
    peak = measure_peak().get("f32", math.inf) * 1e9 * core_count()
    results.machine = Machine(measure_bandwidth(), peak)
    results.rounding = session.earlier.rounding
    selected = set(session.options.engines or engines.NAMES)
    if not results.rounding and selected & {OPENVINO.name, ROUNDED.name}:
        question = Trial("defaults", OPENVINO, probes.openvino_defaults, ())
        results.rounding = session.call(session.decoder(INT4_IR), question)
    for file in session.files(INT4_FILES):
        _table_of(session, file, results.machine)
        session.close()


def requests(session: Session) -> None:
    """Separate requests of different lengths, against one batch of their mean length."""
    mean, steps = session.results.sizes["batched"], session.results.sizes["steps"]
    contexts = [(2 * index + 1) * mean // BATCH for index in range(BATCH)]
    trials = [
        Trial("batch", NATIVE, probes.decoding_speed, (BATCH, mean, steps, WARM_STEPS + steps)),
        Trial("separate", NATIVE, probes.separate_speed, (contexts, steps)),
    ]
    for file in session.files(INT4_FILES):
        session.measure(file, trials)


def _generations(session: Session, case: str, probe: Callable[..., float], outside: bool) -> None:
    arguments = (session.results.sizes["generated"],)
    for file in session.files(FLOAT_FILES):
        trials = [Trial(case, engine, probe, arguments, outside) for engine in engines.pair(file)]
        session.measure(file, trials)
    session.close()


def generation(session: Session) -> None:
    """Whole generations of the float files, in the engine and through optimum."""
    _generations(session, "engine", probes.generation_milliseconds, outside=False)
    _generations(session, "optimum", probes.optimum_milliseconds, outside=True)


def _text_pieces(length: int) -> list[Array]:
    """Returns a short prompt, and then each token alone."""
    from tokenizers import Tokenizer

    text = Path(__file__).with_name("text.txt").read_text()
    tokens = np.array([Tokenizer.from_pretrained(SMOLLM).encode(text).ids[:length]])
    return np.split(tokens, range(TEXT_PROMPT, tokens.size), axis=1)


def _errors(session: Session, file: str, scratch: Path) -> None:
    """Every error is against the peer's logits in f32, so that both sides have one reference."""
    peer, own = engines.pair(file)
    arguments = _text_pieces(session.results.sizes["text"]), scratch / "logits.npy"
    if file == INT4_IR:
        f32, others = OPENVINO_F32, [NATIVE]
        settings = {name: f32 | extra for name, extra in OPENVINO_SETTINGS.items()}
    else:
        f32, others = {}, [NATIVE, BINDING.on_inferq()]
        settings = {"accuracy_level 4": {}}
    exact = [
        Trial("error, f32", engine, probes.logits_error, arguments)
        for engine in (own.given(**f32), *others)
    ]
    rounded = [
        Trial(f"error, {name}", engine.given(**options), probes.logits_error, arguments)
        for name, options in settings.items()
        for engine in (peer, own)
    ]
    decoder: Decoder | None = None
    if session.missing(file, exact + rounded):
        decoder = session.decoder(file)
        if file == INT4_GENAI:
            from bench.decoding.derived import with_float_activations

            decoder = with_float_activations(decoder, scratch)
        reference = Trial("reference", peer.given(**f32), probes.save_logits, arguments)
        try:
            session.call(decoder, reference)
        except EngineError as error:
            session.fail(file, reference, error)
            return
    session.measure(file, exact, 1, decoder)
    session.measure(file, rounded, 1)


def answers(session: Session) -> None:
    """The tokens of greedy and beam search in f32, and the errors of lower precisions."""
    arguments = (session.results.sizes["compared"],)
    for file in session.files((*FLOAT_FILES, *INT4_FILES)):
        options = OPENVINO_F32 if file.endswith("-ir") else {}
        trials = [
            Trial(f"tokens, {name}", engine.given(**options), probe, arguments)
            for name, probe in (("greedy", probes.greedy_tokens), ("beams", probes.beam_tokens))
            for engine in engines.pair(file)
        ]
        if file != INT4_GENAI:  # which itself asks for int8 activations
            session.measure(file, trials, 1)
        if file in INT4_FILES:
            with tempfile.TemporaryDirectory() as scratch:
                _errors(session, file, Path(scratch))


def memory(session: Session) -> None:
    """Resident memory over many sequences, and a step at a long context against a shorter."""
    from bench.decoding.derived import tiny

    sizes = session.results.sizes
    steps = min(sizes["steps"], FAR_STEPS)
    room = WARM_STEPS + steps
    far_and_near = [
        Trial(f"step at {context}", NATIVE, probes.decoding_speed, (1, context, steps, room))
        for context in (sizes["near"], sizes["far"])
    ]

    def resident(longest: int, most_steps: int) -> list[Trial]:
        arguments = sizes["sequences"], longest, most_steps
        return [Trial("resident", NATIVE, probes.resident_megabytes, arguments)]

    for file in session.files(INT4_FILES):
        session.measure(file, resident(TEXT_PROMPT, 2), 1)
        session.measure(file, far_and_near)
        session.close()
    for file in session.files([TINY]):
        with tempfile.TemporaryDirectory() as scratch:
            session.measure(file, resident(sizes["long"], sizes["steps"]), 1, tiny(Path(scratch)))


SECTIONS = {section.__name__: section for section in (table, requests, generation, answers, memory)}

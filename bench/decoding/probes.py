"""Measurements that run inside an engine's process. Each takes the engine and the decoder first."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bench.accuracy import relative_error
from bench.decoding.engines import Engine
from bench.decoding.export import optimum_class
from bench.decoding.files import Decoder
from bench.decoding.programs import Native, Stream, loaded, random_tokens, speech_features
from bench.inputs import Array
from bench.probes import process_megabytes

WARM_STEPS = 2  # before each round, and not timed
WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # transcribe English, without timestamps
PROMPT = 32
BEAMS = 4


def openvino_defaults(engine: Engine, decoder: Decoder) -> dict[str, object]:
    """Returns what the compiled model rounds, as options of `inferq.load`."""
    model = loaded(engine, decoder).model
    return {
        "kv_cache": model.get_property("KV_CACHE_PRECISION").get_type_name(),
        "activation_group": int(model.get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE")),
    }


def prompt_speed(engine: Engine, decoder: Decoder, length: int, room: int) -> float:
    """Returns tokens a second, and keeps the context for `room` more tokens of decoding."""
    model = loaded(engine, decoder)
    model.kept.pop((1, length), None)
    tokens = random_tokens(1, length)
    start = perf_counter()
    stream = model.kept[1, length] = model.stream(1, length + room)
    stream.prompt(tokens)
    return length / (perf_counter() - start)


def decoding_speed(
    engine: Engine, decoder: Decoder, batch: int, context: int, steps: int, room: int
) -> float:
    """Returns tokens a second. It goes on from the last round until `room` tokens are added."""
    model = loaded(engine, decoder)
    stream = model.kept.pop((batch, context), None)
    if stream is None:
        stream = model.stream(batch, context + room)
        stream.fill(context)
    end = max(stream.length, context) + WARM_STEPS + steps
    for _ in range(WARM_STEPS):
        stream.step()
    start = perf_counter()
    for _ in range(steps):
        stream.step()
    seconds = perf_counter() - start
    if end < context + room:
        model.kept[batch, context] = stream
    return batch * steps / seconds


def _native(engine: Engine, decoder: Decoder) -> Native:
    return Native(loaded(engine, decoder), 1, 0)


def separate_speed(engine: Engine, decoder: Decoder, contexts: Sequence[int], steps: int) -> float:
    """Returns the tokens a second of an asyncio task for each context, together."""
    streams = [_native(engine, decoder) for _ in contexts]
    for stream, context in zip(streams, contexts, strict=True):
        stream.fill(context)

    async def chat(stream: Native, count: int) -> None:
        for _ in range(count):
            await stream.step_async()

    async def timed() -> float:
        await asyncio.gather(*(chat(stream, WARM_STEPS) for stream in streams))
        start = perf_counter()
        await asyncio.gather(*(chat(stream, steps) for stream in streams))
        return perf_counter() - start

    return len(streams) * steps / asyncio.run(timed())


def _first_tokens(decoder: Decoder) -> Array:
    return np.array([WHISPER_PROMPT]) if decoder.is_speech else random_tokens(1, PROMPT)


def greedy_tokens(engine: Engine, decoder: Decoder, count: int) -> list[int]:
    stream = loaded(engine, decoder).stream(1, PROMPT + count)
    stream.prompt(_first_tokens(decoder))
    tokens = [stream.tokens.item()]
    while len(tokens) < count:
        stream.step()
        tokens.append(stream.tokens.item())
    return tokens


def _log_probabilities(stream: Stream, tokens: Array) -> Array:
    logits = stream.logits(tokens).astype(np.float64)
    logits -= logits.max(-1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


def beam_tokens(engine: Engine, decoder: Decoder, count: int) -> list[int]:
    """Returns the tokens of every beam, the best first."""
    stream = loaded(engine, decoder).stream(BEAMS, PROMPT + count)
    tokens = _first_tokens(decoder).repeat(BEAMS, 0)
    scores = np.where(np.arange(BEAMS) == 0, 0, -np.inf)  # the rows start alike
    history = np.empty((BEAMS, 0), np.int64)
    for _ in range(count):
        candidates = scores[:, None] + _log_probabilities(stream, tokens)
        flat = candidates.ravel()
        best = np.argpartition(-flat, BEAMS)[:BEAMS]
        best = best[np.argsort(-flat[best])]
        beams, chosen = np.divmod(best, candidates.shape[1])
        scores, tokens = flat[best], chosen[:, None]
        history = np.hstack([history[beams], tokens])
        stream.reorder(beams)
    return [int(token) for token in history.ravel()]


def generation_milliseconds(engine: Engine, decoder: Decoder, count: int) -> float:
    loaded(engine, decoder)
    start = perf_counter()
    greedy_tokens(engine, decoder, count)
    return (perf_counter() - start) * 1e3


def _generate(model: Any, decoder: Decoder, count: int) -> None:
    import torch

    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    if decoder.is_speech:
        model.generate(torch.from_numpy(speech_features()), language="en", **options)
    else:
        tokens = torch.from_numpy(_first_tokens(decoder))
        model.generate(tokens, attention_mask=torch.ones_like(tokens), pad_token_id=0, **options)


@lru_cache(maxsize=1)
def _optimum_model(decoder: Decoder) -> Any:
    model = optimum_class(decoder.folder.name).from_pretrained(decoder.folder)
    _generate(model, decoder, WARM_STEPS)
    return model


def optimum_milliseconds(_engine: Engine, decoder: Decoder, count: int) -> float:
    """The engine is the one that the process imports under the peer's name."""
    model = _optimum_model(decoder)
    start = perf_counter()
    _generate(model, decoder, count)
    return (perf_counter() - start) * 1e3


def _forced_logits(engine: Engine, decoder: Decoder, pieces: Sequence[Array]) -> Array:
    stream = loaded(engine, decoder).stream(1, sum(piece.size for piece in pieces))
    return np.stack([stream.logits(piece).copy() for piece in pieces])


def save_logits(engine: Engine, decoder: Decoder, pieces: Sequence[Array], path: Path) -> None:
    """Feeds a text piece by piece, and saves the logits after each."""
    np.save(path, _forced_logits(engine, decoder, pieces))


def logits_error(engine: Engine, decoder: Decoder, pieces: Sequence[Array], path: Path) -> float:
    return relative_error([[_forced_logits(engine, decoder, pieces)]], [[np.load(path)]])


def resident_megabytes(
    engine: Engine, decoder: Decoder, sequences: int, longest: int, most_steps: int
) -> list[float]:
    """Returns the memory after each sequence. They reset a state and make a new one in turns."""
    random = np.random.default_rng(0)
    stream = _native(engine, decoder)
    sizes = []
    for number in range(sequences):
        stream.prompt(random_tokens(1, int(random.integers(longest)) + 1, number))
        for _ in range(random.integers(most_steps) + 1):
            stream.step()
        if number % 2:
            stream.reset()
        else:
            stream = _native(engine, decoder)
        sizes.append(process_megabytes("VmRSS"))
    return sizes

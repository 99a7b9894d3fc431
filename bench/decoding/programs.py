"""A decoding loop for each API, as its users write it. The engine's module is a parameter."""

import importlib
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from bench.decoding.engines import Engine
from bench.decoding.files import Decoder
from bench.inputs import Array, Feed

SMALLEST_VOCABULARY = 1000
SPECIAL_TOKENS = 20  # SmolLM2's come first, and onnxruntime-genai would mask one as padding


def random_tokens(batch: int, length: int, seed: int = 0) -> Array:
    random = np.random.default_rng(seed)
    return random.integers(SPECIAL_TOKENS, SMALLEST_VOCABULARY, (batch, length), np.int64)


def speech_features() -> Array:
    """Returns 30 seconds of seeded noise, in the range of Whisper's spectrograms."""
    return np.random.default_rng(0).uniform(-0.7, 1, (1, 80, 3000)).astype(np.float32)


class Stream:
    """A batch of sequences that grow together, up to `capacity` tokens each."""

    def __init__(self, loaded: "Loaded", batch: int, capacity: int) -> None:
        self.model, self.module, self.decoder = loaded.model, loaded.module, loaded.decoder
        self.parts = loaded.parts
        self.batch, self.capacity, self.length = batch, capacity, 0
        self.tokens = random_tokens(batch, 1)
        self.names: Collection[str] = ()
        self.beams = np.arange(batch, dtype=np.int32)
        self.begin()

    @staticmethod
    def load(module: Any, decoder: Decoder, part: str, options: dict[str, object]) -> Any:
        raise NotImplementedError

    def begin(self) -> None:
        """Makes the empty cache, and sets `names` to the model's inputs."""
        raise NotImplementedError

    def run(self, feed: Feed) -> Array:
        """Returns the logits, which the next run may overwrite."""
        raise NotImplementedError

    def set_cache(self, values: Array) -> None:
        """Gives every layer's keys and values a copy of these."""
        raise NotImplementedError

    def reorder(self, beams: Array) -> None:
        """Continues each row from the one that `beams` names."""
        self.beams = beams.astype(np.int32)

    def next_feed(self, tokens: Array) -> Feed:
        start, self.length = self.length, self.length + tokens.shape[1]
        feed = {"input_ids": tokens}
        if "attention_mask" in self.names:
            feed["attention_mask"] = np.ones((self.batch, self.length), np.int64)
        if "position_ids" in self.names:
            feed["position_ids"] = np.arange(start, self.length)[None].repeat(self.batch, 0)
        if "beam_idx" in self.names:
            feed["beam_idx"] = self.beams
        return feed

    def logits(self, tokens: Array) -> Array:
        """Appends tokens, and returns each row's logits for the next."""
        return self.run(self.next_feed(tokens))[:, -1]

    def prompt(self, tokens: Array) -> None:
        self.tokens = self.logits(tokens).argmax(-1)[:, None]

    def step(self) -> None:
        self.prompt(self.tokens)

    def fill(self, length: int) -> None:
        """Reaches a context without the cost of its prompt."""
        shape = self.decoder.cache_shape(self.batch, length)
        self.set_cache(np.random.default_rng(0).standard_normal(shape, np.float32))
        self.length = length


class Native(Stream):
    @staticmethod
    def load(module: Any, decoder: Decoder, part: str, options: dict[str, object]) -> Any:
        return module.load(decoder.path(part), **options)

    def begin(self) -> None:
        self.names = {port.name for port in self.model.inputs}
        self.state = self.model.state()

    def run(self, feed: Feed) -> Array:
        return np.asarray(self.model(feed, state=self.state)[0])

    def set_cache(self, values: Array) -> None:
        for name in self.state.names:
            self.state[name] = values

    async def step_async(self) -> None:
        outputs = await self.model.submit(self.next_feed(self.tokens), state=self.state)
        self.tokens = outputs[0][:, -1].argmax(-1)[:, None]

    def reset(self) -> None:
        self.state.reset()
        self.length = 0


class Request(Stream):
    """OpenVINO's InferRequest, on a stateful model."""

    @staticmethod
    def load(module: Any, decoder: Decoder, part: str, options: dict[str, object]) -> Any:
        return module.Core().compile_model(str(decoder.path(part)), "CPU", options)

    def begin(self) -> None:
        self.names = {name for port in self.model.inputs for name in port.get_names()}
        self.request = self.model.create_infer_request()
        self.constants: Feed = {}
        if self.decoder.is_speech:
            encoded = self.parts["encoder_"](speech_features())[0]
            self.constants["encoder_hidden_states"] = encoded.repeat(self.batch, 0)

    def run(self, feed: Feed) -> Array:
        outputs = self.request.infer(feed | self.constants, share_inputs=True, share_outputs=True)
        return np.asarray(outputs[0])

    def set_cache(self, values: Array) -> None:
        for variable in self.request.query_state():
            variable.state = self.module.Tensor(values.copy())


class Run(Stream):
    """ONNX Runtime's plain `run`, with each `present` fed back as `past_key_values`."""

    @staticmethod
    def load(module: Any, decoder: Decoder, part: str, options: dict[str, object]) -> Any:
        session = module.InferenceSession(str(decoder.path(part)))
        pasts = [_past_of(port.name) for port in session.get_outputs()[1:]]
        return session, {port.name for port in session.get_inputs()}, pasts

    def begin(self) -> None:
        self.session, self.names, self.pasts = self.model
        empty = np.zeros(self.decoder.cache_shape(self.batch, 0), np.float32)
        self.cache = dict.fromkeys(self.pasts, empty)
        if self.decoder.is_speech:
            (encoded,) = self.parts["encoder_"][0].run(None, {"input_features": speech_features()})
            self.cache = {"encoder_hidden_states": encoded.repeat(self.batch, 0)}

    def run(self, feed: Feed) -> Array:
        logits, *presents = self.session.run(None, feed | self.cache)
        self.cache.update(zip(self.pasts, presents, strict=True))
        if self.cache.pop("encoder_hidden_states", None) is not None:
            self.session, self.names, self.pasts = self.parts["decoder_with_past_"]
        return np.asarray(logits)

    def set_cache(self, values: Array) -> None:
        self.cache = {name: values.copy() for name in self.pasts}

    def reorder(self, beams: Array) -> None:
        self.cache.update({name: self.cache[name][beams] for name in self.pasts})


def _past_of(present: str) -> str:
    return present.replace("present", "past_key_values")


class Binding(Run):
    """ONNX Runtime's I/O binding, with each past and its present in one buffer."""

    def begin(self) -> None:
        self.session, self.names, self.pasts = self.model
        self.binding = self.session.io_binding()
        logits, *presents = self.session.get_outputs()
        self.result = np.empty((self.batch, 0, logits.shape[-1]), np.float32)
        shape = self.decoder.cache_shape(self.batch, self.capacity)
        self.cache = {name: np.zeros(shape, np.float32) for name in self.pasts}
        for present, (past, array) in zip(presents, self.cache.items(), strict=True):
            value = self.module.OrtValue.ortvalue_from_numpy(array)
            self.binding.bind_ortvalue_input(past, value)
            self.binding.bind_ortvalue_output(present.name, value)

    def run(self, feed: Feed) -> Array:
        shape = (*feed["input_ids"].shape, self.result.shape[-1])
        if shape != self.result.shape:
            self.result = np.empty(shape, np.float32)
            value = self.module.OrtValue.ortvalue_from_numpy(self.result)
            self.binding.bind_ortvalue_output("logits", value)
        for name, array in feed.items():
            self.binding.bind_cpu_input(name, array)
        self.session.run_with_iobinding(self.binding)
        return self.result

    def set_cache(self, values: Array) -> None:
        for array in self.cache.values():
            array[:, :, : values.shape[2]] = values


class Generator(Stream):
    """onnxruntime-genai's loop, which chooses the tokens itself."""

    @staticmethod
    def load(module: Any, decoder: Decoder, part: str, options: dict[str, object]) -> Any:
        module.disable_telemetry_events()
        return module.Model(str(decoder.folder))

    def begin(self) -> None:
        parameters = self.module.GeneratorParams(self.model)
        # It counts the last token chosen. Without min_length it would stop at an end of text.
        most = self.capacity + 1
        parameters.set_search_options(batch_size=self.batch, max_length=most, min_length=most)
        self.generator = self.module.Generator(self.model, parameters)

    def prompt(self, tokens: Array) -> None:
        self.generator.append_tokens(tokens.astype(np.int32))
        self.step()

    def step(self) -> None:
        self.generator.generate_next_token()

    def fill(self, length: int) -> None:
        self.prompt(random_tokens(self.batch, length))


PROGRAMS: dict[str, type[Stream]] = {
    "native": Native,
    "request": Request,
    "run": Run,
    "binding": Binding,
    "generator": Generator,
}


class Loaded:
    """A decoder on an engine, and the streams that later rounds go on with."""

    def __init__(self, engine: Engine, decoder: Decoder) -> None:
        self.decoder = decoder
        self.module = importlib.import_module(engine.module)
        self.program = PROGRAMS[engine.program]
        parts = ["decoder_", "encoder_"] if decoder.is_speech else [""]
        if decoder.is_speech and not decoder.is_ir:
            parts.append("decoder_with_past_")
        options = dict(engine.options)
        self.parts = {
            part: self.program.load(self.module, decoder, part, options) for part in parts
        }
        self.model = self.parts[parts[0]]
        self.kept: dict[tuple[int, int], Stream] = {}  # by batch and first context
        # Engines put off some of their loading until the first run.
        first = self.stream(1, 3)
        first.prompt(random_tokens(1, 2))
        first.step()

    def stream(self, batch: int, capacity: int) -> Stream:
        return self.program(self, batch, capacity)


@lru_cache(maxsize=1)
def loaded(engine: Engine, decoder: Decoder) -> Loaded:
    return Loaded(engine, decoder)

"""Regular expressions, tokens, n-grams, hashes and casts of strings, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

import inferq
from sampling import MICROSOFT, ints, maybe, pick, seeds
from support import check_model, operator_model, run_inferq

ATOMS = [
    *"abk.é ^$}",
    *(rf"\{letter}" for letter in "wWdDsSbAznv.)-"),
    *("[ab]", "[^a]", r"[^\s]", r"[\S]", r"[\w-.]", "[]a]", "[a-]", r"[^\W\d]", r"[à-ÿ\n]"),
    *("[[:alpha:]]", "[[:^space:]b]", r"\pL", r"\p{Lu}", r"\P{Han}", r"\p{^Greek}"),
    *(r"\x61", r"\x{3b1}", r"\141", r"\Qa.\E", "(?:)", "{,2}"),
]
REPETITIONS = [""] * 8 + ["*", "+", "?", "+?", "*?", "{2}", "{2,}", "{0,2}", "{1,3}?"]
CHARACTERS = [*"aaabbAkÉé 1_.)-\n\v\r", "\N{GREEK SMALL LETTER ALPHA}", "漢", "。", "😀"]


def strings(*words):
    return np.array(words, object)


def pattern(rng, depth=2):
    def item():
        opening = pick(rng, "(", "(?:", "(?m:", "(?s:", "(?i:", "((?ms)")
        is_group = depth and rng.random() < 0.25
        atom = f"{opening}{pattern(rng, depth - 1)})" if is_group else pick(rng, *ATOMS)
        # In RE2, \W also lacks the Kelvin sign and \p{Lu} has small letters, if case is ignored.
        atom = atom.replace(r"\p{Lu}", "A") if opening == "(?i:" else atom
        return atom + pick(rng, *REPETITIONS)

    sizes = ints(rng, 1, 3, pick(rng, 1, 1, 2, 3))
    return "|".join("".join(item() for _ in range(size)) for size in sizes)


def texts(rng, count, longest):
    return strings(*("".join(rng.choice(CHARACTERS, n)) for n in ints(rng, 0, longest, count)))


def tokenizer(x, **options):
    options = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | options
    return operator_model("Tokenizer", [x], dynamic=True, **MICROSOFT, **options)


def check(op, x, **options):
    check_model(*operator_model(op, [x], dynamic=True, **options), context=str(options)[:300])


@seeds(20)
def test_random_patterns_match_as_in_re2(rng):
    for expression in (pattern(rng) for _ in range(5)):
        check("RegexFullMatch", texts(rng, 200, 3), pattern=expression)
        options = {"mark": pick(rng, 0, 1), "mincharnum": pick(rng, 1, 1, 2)}
        if expression != ".":
            model = tokenizer(texts(rng, 12, 30), tokenexp=expression, **options)
            check_model(*model, context=expression)


@seeds(12)
def test_separators_and_single_characters(rng):
    x = texts(rng, 6, pick(rng, 0, 20, 20)).reshape(pick(rng, (6,), (2, 3), (6, 1)))
    options = {"mark": pick(rng, 0, 1), "pad_value": pick(rng, "", "<pad>")}
    separators = rng.choice([" ", r"\.", "a+", "é|éa", r"\s+", "^b", "[1_]$"], 3).tolist()
    check_model(*tokenizer(x, separators=separators, mincharnum=pick(rng, 1, 2), **options))
    check_model(*tokenizer(x, separators=[""], **options))
    check_model(*tokenizer(x, tokenexp=".", **options))


@pytest.mark.parametrize("shape", [(0,), (0, 2), (2, 0)])
def test_an_empty_batch_has_no_tokens(shape):
    (tokens,) = run_inferq(*tokenizer(np.empty(shape, object), tokenexp="a"))
    assert tokens.shape == (*shape, 0)


@pytest.mark.parametrize("expression", ["(a+)+b", "(a|aa)*b", r"\S+@\S+", "a*b", r"\b.*a+b|é"])
def test_patterns_that_would_backtrack_or_rescan_finish(expression):
    """Trying each start in turn would take a billion steps."""
    run = "a" * 50_000
    x = strings(run, f"{run} é aab a@a {run[:999]}", f"é{run}b")
    check_model(*tokenizer(x, tokenexp=expression), devices=["cpu"])


def test_a_search_sees_its_deadline():
    model, inputs = tokenizer(strings("a" * 10_000_000), tokenexp=".*a{1000}b|c")
    with pytest.raises(TimeoutError):
        inferq.load(model).run(inputs, timeout=0.05)


@pytest.mark.parametrize(
    "expression",
    [
        *("(", "a)", "[a", "a**", "a++", "*", "(?=a)", "(?<!a)", "(?R)", "(*FAIL)", r"(a)\1"),
        *(r"\Z", "a\\", r"\p{Nope}", "[b-a]", "a{2,1}", "a{1001}", "(" * 300),
    ],
)
def test_what_re2_does_not_know_is_refused_when_loading(expression):
    model, _ = operator_model("RegexFullMatch", [strings("a")], pattern=expression)
    with pytest.raises(inferq.Error, match="the pattern"):
        inferq.load(model)


@pytest.mark.parametrize("text", [b"a\xff", b"\xe6\xbc", b"\x80a", b"\xc0\x80"])
def test_text_that_is_not_utf8(text):
    x = strings(b"fine\0", text)
    (matches,) = run_inferq(*operator_model("RegexFullMatch", [x], pattern=".*"))
    assert matches.tolist() == [True, False]
    with pytest.raises(inferq.Error, match="string 1 is not UTF-8"):
        run_inferq(*tokenizer(x, tokenexp=r"\w+"))


def ngrams(rng, words):
    """Attributes for some of the n-grams of up to three words."""
    kinds = [list(itertools.product(words, repeat=n)) for n in (1, 2, 3)]
    kinds = [[g for g in kind[1:] if rng.random() < 0.6] + kind[:1] for kind in kinds]
    count = sum(map(len, kinds))
    shortest = ints(rng, 1, 3)
    pool = [word for kind in kinds for gram in kind for word in gram]
    return {
        "pool_strings" if isinstance(words[0], str) else "pool_int64s": pool,
        "ngram_counts": [0, len(kinds[0]), len(kinds[0]) + 2 * len(kinds[1])],
        "ngram_indexes": rng.permutation(count).tolist(),
        "weights": maybe(rng, rng.random(count).tolist()),
        "mode": pick(rng, "TF", "IDF", "TFIDF"),
        "min_gram_length": shortest,
        "max_gram_length": ints(rng, shortest, 3),
        "max_skip_count": pick(rng, 0, 0, 1, 50),
    }


@seeds(24)
def test_ngrams_are_counted(rng):
    words = pick(rng, strings("ash", "", "élan", "oak"), np.int64([2**40, -1, 0, 7]))
    words = words.astype(np.int32) | 8 if words.dtype != object and rng.random() < 0.3 else words
    x = rng.choice(words, pick(rng, (0,), (2, 0), (1,), (30,), (3, 12), (3, 12)))
    options = ngrams(rng, list(dict.fromkeys(words[1:].tolist())))
    model = operator_model("TfIdfVectorizer", [x], dynamic=True, **options)
    check_model(*model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ngram_counts": [0, 9]}, "whole n-grams"),
        ({"ngram_counts": [0, 0]}, "whole n-grams"),
        ({"ngram_indexes": [0]}, "too short"),
        ({"ngram_indexes": [0, -1]}, "out of range"),
        ({"pool_int64s": [1, 1, 2, 3], "ngram_counts": [0, 2]}, "twice"),
        ({"pool_int64s": None, "pool_strings": ["a"]}, "a pool of the input's type"),
    ],
)
def test_a_damaged_pool_is_refused(change, message):
    options = {"pool_int64s": [1, 1, 2], "ngram_counts": [0, 1], "ngram_indexes": [0, 1]} | change
    model, _ = operator_model("TfIdfVectorizer", [np.int64([1, 2])], max_gram_length=2, **options)
    with pytest.raises(inferq.Error, match=message):
        inferq.load(model)


@pytest.mark.parametrize("dtype", [object, np.int32, np.uint64, np.float32, np.float64])
def test_murmur_hash(rng, dtype):
    x = texts(rng, 40, 9) if dtype is object else rng.integers(0, 2**31, (4, 5)).astype(dtype)
    check("MurmurHash3", x, **MICROSOFT)
    check("MurmurHash3", x, positive=0, seed=42, **MICROSOFT)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", "f2", "f4", "f8"])
def test_casts_between_strings_and_numbers(dtype):
    x, words = np.int64([0, 1, -1, 100, -(2**63)]), strings("0", "1", " 12", "+7", "2.5", "-3 m")
    if np.dtype(dtype).kind == "f":
        x = np.array([-0.0, 0.1, 1 / 3, 1e-7, 6e4, np.nan, np.inf, -np.inf])
        words = strings(*words, "1e-3", "NaN", "INF", "-inf", "0.47892547")
    check("Cast", x.astype(dtype), to=TensorProto.STRING)
    check("Cast", words, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@pytest.mark.parametrize("text", ["", "one", "9" * 20])
def test_a_string_without_a_number_is_an_error(text):
    with pytest.raises(inferq.Error, match="string 1 does not hold a number"):
        run_inferq(*operator_model("Cast", [strings("1", text)], to=TensorProto.INT64))

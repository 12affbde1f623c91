"""Fits the weights of the token estimate, and writes them to `threadkeep/core/tokens/weights.py`.

The fit is a regression on relative error, in which a low count costs far more than a high one.
"""

# mypy: disable-error-code="import-not-found"

import string
import sys
import textwrap
import unicodedata
import zlib
from base64 import b64encode
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import regex
import tiktoken
from numpy.typing import NDArray
from scipy import optimize, sparse

from benchmarks.tokens.corpus import kinds
from threadkeep.core.tokens import ngrams
from threadkeep.core.tokens.ngrams import PAIRS, SPELLING, TRIPLES, digit_splits, split

Vector = NDArray[Any]

_UNIT, _SPELLING_ZERO = 50, 100
_STORED = 0x20000  # Code points with a weight of their own.
# For each family: the ratio to aim for, and what it costs to be above it and below it.
_AIMS = {
    "English": (1.0, 250, 300),
    "short texts": (1.0, 10, 4),
    "short translations": (1.02, 0.3, 6),
    "code": (1.03, 15, 200),
    "JSON": (1.02, 20, 200),
    "markup": (1.06, 1, 200),
    "tables": (1.06, 1, 300),
    "common languages": (1.08, 10, 300),
    "other languages": (1.1, 0.3, 300),
    "variants": (1.3, 0.1, 200),
    "noise": (1.08, 0.02, 200),
}
_LEAST_LETTER = 0.16
_PRIOR = 0.1  # How hard a weight is pulled to its default, which decides where there is no data.

_ENCODING = tiktoken.get_encoding("o200k_base")
_PIECE = regex.compile(_ENCODING._pat_str)
_SHAPES = PAIRS.size + TRIPLES.size
_ALPHANUMERIC = string.ascii_letters + string.digits
_VISIBLE = _ALPHANUMERIC + string.punctuation
_ANY = "ab \n.0"  # One from each class of a triple.


def _places(*choices: str) -> list[int]:
    """Return where the weights are for the pairs or triples with a character from each choice."""
    table, start = (PAIRS, 0) if len(choices) == 2 else (TRIPLES, PAIRS.size)
    return [start + table.codes("".join(run).encode())[0] for run in product(*choices)]


def _characters() -> tuple[Vector, Vector]:
    """Return each character's tokens when it stands alone, and its group or -1.

    Letters have fitted weights: a common one shares a token with its neighbours, and a rare one
    breaks up its word. A group holds those of one script and category that are about as common.
    """
    tokens = (token.decode("utf-8", "ignore") for token in _ENCODING.token_byte_values())
    uses = Counter(char for token in tokens for char in set(token))
    alone, group = np.full(sys.maxunicode + 1, 4), np.full(sys.maxunicode + 1, -1)
    groups: dict[object, int] = {}
    for code in range(128, _STORED):
        char = chr(code)
        category = unicodedata.category(char)
        alone[code] = 3 if category == "Cs" else len(_ENCODING.encode_ordinary(char))
        if alone[code] < 4 and category[0] in "LM":
            script = unicodedata.name(char, "").partition(" ")[0]
            key = script, category, alone[code], uses[char].bit_length()
            group[code] = groups.setdefault(key, len(groups))
    return alone, group


def _features(text: str, alone: Vector, group: Vector, groups: int) -> tuple[Vector, int]:
    """Return how often each weight applies to the text, and the tokens that need no weight."""
    narrow, wide = split(text)
    codes = np.array([ord(char) for char in wide], dtype=int)
    fitted = group[codes] >= 0
    pairs, triples, spelling = (
        np.bincount(np.frombuffer(table.codes(narrow), np.uint8), minlength=table.size)
        for table in (PAIRS, TRIPLES, SPELLING)
    )
    letters = np.bincount(group[codes[fitted]], minlength=groups)
    fixed = digit_splits(PAIRS.codes(narrow)) + alone[codes[~fitted]].sum()
    return np.concatenate([pairs, triples, letters, spelling]), fixed


def _fit(root: Path, alone: Vector, group: Vector) -> Vector:
    """Return the weights in tokens: pairs, triples, groups of characters, then spelling."""
    groups = int(group.max()) + 1
    samples = [(kind.family, text) for kind in kinds(root) for text in kind.fitted]
    rows = [_features(text, alone, group, groups) for _, text in samples]
    true = np.array([len(_ENCODING.encode_ordinary(text)) for _, text in samples])
    counts = np.array([row for row, _ in rows]) / true[:, None]
    fixed = np.array([tokens for _, tokens in rows]) / true
    # The tokenizer first cuts a text into pieces of a token or more. These are paid for without
    # spelling, so that a text of few distinct words does not depend on the luck of their letters.
    pieces = np.array([len(_PIECE.findall(text)) for _, text in samples]) / true
    aim, high, low = np.array([_AIMS[family] for family, _ in samples]).T

    edge = _SHAPES + groups
    shape, spelling = sparse.csr_array(counts[:, :edge]), sparse.csr_array(counts[:, edge:])
    sizes = [PAIRS.size, TRIPLES.size, groups, SPELLING.size]
    default = np.repeat([1.0, 0.0, 0.0, 0.0], sizes)
    default[_SHAPES + group[group >= 0]] = alone[group >= 0]
    pull = _PRIOR * np.repeat([1, 1, 1, 30], sizes)
    least = np.repeat([1, 0, 0, -_SPELLING_ZERO], sizes) / _UNIT
    letters = default[_SHAPES:edge]
    least[_SHAPES:edge] = np.where(letters > 1, letters, _LEAST_LETTER)
    most = np.repeat([255, 255, 255, 255 - _SPELLING_ZERO], sizes) / _UNIT
    # These always take a token: a word's end, a space before a number, padding, a new capital.
    least[_places(_VISIBLE, " \n") + _places(_ALPHANUMERIC, "\t") + _places(" ", "0")] = 1
    least[_places(" ", " ", _VISIBLE) + _places("a", "A")] = 1
    least[_places("ab", ".", " ")] = 1  # A word ends at a mark too.
    least[_places("\n", "\n") + _places("\t", "\t")] = 0.08  # A token holds sixteen of these.
    # Lines that are joined should cost what they do apart.
    most[_places(_ANY, "\n", _ANY) + _places(_ANY, ".", "\n")] = 0
    most[_places(string.punctuation, "\n")] = 1
    scale = np.sqrt((counts**2).T @ (high + low / 20) + pull)  # The solver needs even steps.

    def loss(scaled: Vector) -> tuple[float, Vector]:
        weights = scaled / scale
        base, extra = shape @ weights[:edge] + fixed, spelling @ weights[edge:]
        over = np.maximum(base + np.maximum(extra, 0) - aim, 0)
        under = np.minimum(base + extra - aim, 0)
        short = np.minimum(base - pieces, 0)
        drift = weights - default
        by_base = shape.T @ (high * over + low * (under + short))
        by_extra = spelling.T @ (high * over * (extra > 0) + low * under)
        total = high @ over**2 + low @ (under**2 + short**2) + pull @ drift**2
        return total, 2 * (np.concatenate([by_base, by_extra]) + pull * drift) / scale

    def solve(start: Vector) -> Vector:
        bounds = optimize.Bounds(least * scale, most * scale)
        found = optimize.minimize(
            loss,
            start * scale,
            method="L-BFGS-B",
            jac=True,
            bounds=bounds,
            options={"maxiter": 1500},
        )
        return np.asarray(found.x / scale)

    # The most used weights are rounded first, so that the rest can make up for the rounding.
    weights = solve(default)
    for chosen in np.array_split(np.argsort(-scale), [40, 120, 300]):
        least[chosen] = most[chosen] = np.round(weights[chosen] * _UNIT) / _UNIT
        weights = solve(np.clip(weights, least, most))
    return weights


def _table(name: str, units: Vector, width: int) -> str:
    rows = (bytes(row.tolist()).hex(" ") for row in units.reshape(-1, width))
    return '{} = """\n{}\n"""\n'.format(name, "\n".join(rows))


def main(root: Path) -> None:
    alone, group = _characters()
    units = np.round(_fit(root, alone, group) * _UNIT).astype(int)
    pairs, triples, letters, spelling = np.split(units, [PAIRS.size, _SHAPES, -SPELLING.size])
    characters = np.where(group >= 0, letters[group], alone * _UNIT)[:_STORED]
    packed = b64encode(zlib.compress(bytes(characters.tolist()), 9)).decode()
    Path(ngrams.__file__).with_name("weights.py").write_text(
        '"""The weights of the token estimate. `benchmarks/tokens/refit` writes this file."""\n\n'
        f"UNIT = {_UNIT}  # The weight of one token.\n"
        f"SPELLING_ZERO = {_SPELLING_ZERO}  # Added to each spelling weight, to make it a byte.\n\n"
        "# A byte in hexadecimal for each code that `ngrams` gives.\n"
        + _table("PAIRS", pairs, 16)
        + _table("TRIPLES", triples, 18)
        + _table("SPELLING", spelling + _SPELLING_ZERO, 16)
        + "# A byte for each code point, compressed with zlib.\n"
        + 'CHARACTERS = """\n{}\n"""\n'.format("\n".join(textwrap.wrap(packed, 100)))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

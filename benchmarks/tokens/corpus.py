"""The text that the estimate is fitted to and judged on, from unpacked Debian packages."""

import json
import re
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.tokens.generated import NOISE, TABLES

_SAMPLE = 2_000  # Characters.
_FORTUNES = "usr/share/games/fortunes"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_POLYTONIC = str.maketrans("άέήίόύώ", "ἀἐῆὶὸῦῶ")
_VOWEL_POINTS = {
    "he": ("[\u05d0-\u05ea]", "\u05b0\u05b4\u05b5\u05b6\u05b7\u05b8\u05b9\u05bc"),
    "ar": ("[\u0627-\u064a]", "\u064e\u064f\u0650\u0651\u0652"),
}
_CODE = {
    "Python": "usr/lib/python3*/**/*.py",
    "JavaScript": "usr/share/**/*[!n].js",
    "manuals": "usr/share/doc/git*/*.txt",
}
_MARKUP = {
    "minified JavaScript": "**/*.min.js",
    "minified CSS": "**/*.min.css",
    "HTML": "usr/lib/**/templates/**/*.html",
}
_COMMON = ("de", "es", "fr", "hi", "id", "ja", "ko", "pt_BR", "ru")
_ENGLISH = "education food kids love men-women people pets platitudes politics wisdom work"


class Kind(NamedTuple):
    family: str
    name: str
    fitted: list[str]
    held_out: list[str]


def kinds(root: Path) -> Iterator[Kind]:
    sayings = [s for name in _ENGLISH.split() for s in _sayings([root / _FORTUNES / name])]
    plain = [" ".join(saying.partition("\t-- ")[0].split()) for saying in sayings]
    yield _kind("English", "sayings", plain, 300)
    yield _kind("English", "wrapped sayings", sayings, 100)
    for name, pattern in _CODE.items():
        yield _kind("code", name, _read(root.glob(pattern)), 200)
    tabbed = [text.replace("    ", "\t") for text in _read(root.glob(_CODE["Python"]))]
    yield _kind("code", "Python with tabs", tabbed, 100)
    yield _kind("code", "Python in JSON strings", map(json.dumps, tabbed), 100)
    for name, pattern in _MARKUP.items():
        yield _kind("markup", name, _read(root.glob(pattern)), 60)
    paths = sorted(str(path.relative_to(root)) for path in root.glob("usr/**/*"))
    yield _kind("markup", "paths", paths, 60)
    yield _kind("markup", "file names", sorted({Path(path).name for path in paths}), 60)
    examples = [json.loads(text) for text in _read(root.glob("**/examples-1.json"))]
    yield _kind("JSON", "one line", map(json.dumps, examples), 150)
    yield _kind("JSON", "indented", (json.dumps(each, indent=2) for each in examples), 60)
    calls = (call for each in examples for calls in each["examples"].values() for call in calls)
    arguments = [json.dumps(call.get("input", {}), separators=(",", ":")) for call in calls]
    for name, texts in (("sayings", plain), ("arguments", arguments)):
        short = sorted({text for text in texts if 20 < len(text) < 120})
        yield _split("short texts", name, Random(name).sample(short, 400))

    for language in ("cs", "de", "es", "ru"):
        files = (root / _FORTUNES / language).glob("*.u8")
        yield _kind("common languages", f"{language} sayings", _sayings(files), 30)
    for name in ("italia", "chinese", "tang300", "song100"):
        # The Chinese files hold terminal colours and padding, which would hide the cost of words.
        spaced = (" ".join(_COLOUR.sub("", s).split()) for s in _sayings([root / _FORTUNES / name]))
        yield _kind("other languages", f"{name} sayings", spaced, 32)
    translations = _translations(root)
    for language, messages in sorted(translations.items()):
        if sum(map(len, messages)) > 3 * _SAMPLE:
            family = "common languages" if language in _COMMON else "other languages"
            yield _kind(family, language, messages, 32)
        if len(short := [message for message in messages if 40 < len(message) < 120]) > 200:
            yield _split("short translations", language, Random(language).sample(short, 200))
        if language in ("de", "el", "fr", "ru", "tr"):
            yield _kind("variants", f"{language} in capitals", map(str.upper, messages), 16)
        if language in ("el", "fr", "ja", "ko", "vi"):
            apart = (unicodedata.normalize("NFD", message) for message in messages)
            yield _kind("variants", f"{language} decomposed", apart, 16)
    polytonic = (message.translate(_POLYTONIC) for message in translations["el"])
    yield _kind("variants", "polytonic Greek", polytonic, 32)
    for language, (letters, marks) in _VOWEL_POINTS.items():
        pointed = (_pointed(message, letters, marks) for message in translations[language])
        yield _kind("variants", f"{language} with vowel points", pointed, 32)
    yield _kind("variants", "English in capitals", map(str.upper, plain), 16)

    words = re.findall(r"\b[a-z]{2,}\b", " ".join(plain))
    words = words[::20] + sorted(set(words))
    for family, makers, count in (("tables", TABLES, 200), ("noise", NOISE, 40)):
        for name, make in makers.items():
            random = Random(name)
            size = 400 if name.startswith("runs") else count
            yield _split(family, name, [make(random, words) for _ in range(size)])


def _kind(family: str, name: str, texts: Iterable[str], most: int) -> Kind:
    whole = "\n".join(texts)
    samples = [whole[start : start + _SAMPLE] for start in range(0, len(whole) - _SAMPLE, _SAMPLE)]
    if not samples:
        raise SystemExit(f"The corpus has no text for {name}.")
    Random(name).shuffle(samples)
    return _split(family, name, samples[:most])


def _split(family: str, name: str, samples: list[str]) -> Kind:
    held = len(samples) // 4
    return Kind(family, name, samples[held:], samples[:held])


def _pointed(text: str, letters: str, marks: str) -> str:
    random = Random(text)
    return re.sub(
        letters, lambda m: m[0] + "".join(random.sample(marks, random.randrange(3))), text
    )


def _read(paths: Iterable[Path]) -> list[str]:
    return [path.read_text("utf-8", "replace") for path in sorted(paths) if path.is_file()]


def _sayings(paths: Iterable[Path]) -> list[str]:
    return [saying for text in _read(paths) for saying in text.split("\n%\n")]


def _translations(root: Path) -> dict[str, list[str]]:
    """Return the messages of all gettext catalogues in UTF-8, by language."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for path in sorted(root.glob("**/LC_MESSAGES/*.mo")):
        data = path.read_bytes()
        count, _, table = struct.unpack_from("<3I", data, 8)
        for length, start in struct.iter_unpack("<2I", data[table + 8 : table + 8 * count]):
            message = data[start : start + length].decode("utf-8", "replace").partition("\0")[0]
            if "\ufffd" not in message:
                found[path.parts[-3]][message] = None
    return {language: list(messages) for language, messages in found.items()}

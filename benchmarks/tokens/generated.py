"""Seeded text of the kinds that tools return: tables, records, encodings and noise."""

import base64
import csv
import io
import json
import string
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

Maker = Callable[[Random, Sequence[str]], str]
"""Makes one sample, with words from the list."""

_CODE_POINTS = {
    "Latin": (0xA0, 0x24F),
    "IPA": (0x250, 0x2FF),
    "combining marks": (0x300, 0x36F),
    "Greek": (0x391, 0x3C9),
    "polytonic Greek": (0x1F00, 0x1FFF),
    "Cyrillic": (0x400, 0x4FF),
    "small Cyrillic": (0x430, 0x44F),
    "capital Cyrillic": (0x410, 0x42F),
    "Armenian": (0x531, 0x587),
    "Hebrew": (0x591, 0x5EA),
    "Arabic": (0x621, 0x6D5),
    "Syriac and Thaana": (0x710, 0x7B1),
    "Devanagari": (0x901, 0x96F),
    "Indic": (0x980, 0xDFF),
    "Thai": (0xE01, 0xE5B),
    "Lao and Tibetan": (0xE81, 0xFDA),
    "Georgian": (0x10D0, 0x10F0),
    "Ethiopic and Cherokee": (0x1200, 0x13F4),
    "Vietnamese": (0x1EA0, 0x1EF9),
    "symbols": (0x2000, 0x2BFF),
    "box drawing": (0x2500, 0x259F),
    "kana": (0x3041, 0x30FF),
    "Han": (0x4E00, 0x9FFF),
    "Hangul": (0xAC00, 0xD7A3),
    "full-width forms": (0xFF01, 0xFF5E),
    "half-width kana": (0xFF66, 0xFF9F),
    "emoji": (0x1F300, 0x1FAFF),
    "mathematical letters": (0x1D400, 0x1D7FF),
    "two-byte characters": (0x80, 0x7FF),
    "three-byte characters": (0x800, 0xD7FF),
    "four-byte characters": (0x10000, 0x10FFFF),
}
_ALPHABETS = {
    "small letters": string.ascii_lowercase,
    "capitals": string.ascii_uppercase,
    "letters": string.ascii_letters,
    "letters and digits": string.ascii_lowercase + string.digits,
    "capitals and digits": string.ascii_uppercase + string.digits,
    "digits": string.digits,
    "hex": "0123456789abcdef",
    "capital hex": "0123456789ABCDEF",
    "DNA": "ACGT",
    "small DNA": "acgt",
    "punctuation": string.punctuation,
    "white space": " \t\r\n",
    "printable ASCII": string.printable,
    "ASCII": "".join(map(chr, range(128))),
}
_ODD_SPACES = "\xa0\u2002\u2003\u2007\u2009\u200a\u200b\u202f\u205f\u2028\u3000\ufeff\v\f"


def _column(random: Random, words: Sequence[str]) -> Callable[[], str]:
    most, places = 10 ** random.randint(1, 7), random.randint(1, 6)
    kinds: list[Callable[[], str]] = [
        lambda: random.choice(words),
        lambda: random.choice(words).title(),
        lambda: " ".join(random.choices(words, k=random.randint(1, 4))),
        lambda: str(random.randrange(most)),
        lambda: f"{random.uniform(-most, most):.{places}f}",
        lambda: f"${random.uniform(0, most):,.2f}",
        lambda: (
            f"{random.randint(1990, 2030)}-{random.randint(1, 12):02}-{random.randint(1, 28):02}"
        ),
        lambda: f"{random.randrange(24):02}:{random.randrange(60):02}:00",
        lambda: random.choice(["True", "False", "None", "NaN", "NULL", "yes", "no", "-", "N/A"]),
        lambda: "".join(random.choices(string.ascii_uppercase, k=min(places, 3))),
    ]
    return random.choice(kinds)


def _rows(random: Random, words: Sequence[str]) -> list[list[str]]:
    columns = [_column(random, words) for _ in range(random.randint(1, 9))]
    if random.random() < 0.4:
        columns = columns[:1] * len(columns)
    gaps = random.choice([0, 0, 0.2, 0.6])
    body = [[make() * (random.random() >= gaps) for make in columns] for _ in range(30)]
    return [random.choices(words, k=len(columns)), *body]


def _padded(frame: Sequence[str], random: Random, words: Sequence[str]) -> str:
    """The frame has a row's start, separator and end, then a rule and its joint."""
    start, between, end, rule, joint = frame
    rows, least = _rows(random, words), random.choice([0, 0, 8, 12, 30])
    widths = [max(least, *map(len, column)) for column in zip(*rows, strict=True)]
    align = random.choice([str.ljust, str.rjust, str.center])
    lines = [start + between.join(map(align, row, widths)) + end for row in rows]
    if rule:
        line = joint + joint.join(rule * (width + 2) for width in widths) + joint
        for place in reversed(range(1, len(lines), random.choice([1, 99, 99]))):
            lines.insert(place, line)
    return "\n".join(lines)


def _delimited(delimiters: str, random: Random, words: Sequence[str]) -> str:
    out = io.StringIO()
    csv.writer(
        out,
        delimiter=random.choice(delimiters),
        lineterminator=random.choice(["\n", "\r\n"]),
        quoting=random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows(_rows(random, words))
    return out.getvalue()


def _records(random: Random, words: Sequence[str]) -> str:
    head, *rows = _rows(random, words)
    keys = ["_".join([key, *random.choices(words, k=random.randrange(2))]) for key in head]
    typed = [[int(cell) if cell.isdigit() else cell for cell in row] for row in rows[:12]]
    records = [dict(zip(keys, row, strict=True)) for row in typed]
    compact = partial(json.dumps, separators=(",", ":"))
    writers: list[Callable[[object], str]] = [
        json.dumps,
        partial(json.dumps, indent=2),
        compact,
        repr,
    ]
    return random.choice(writers)(records)


def _noise(alphabet: Sequence[str], random: Random, words: Sequence[str]) -> str:
    longest, between = random.choice([1, 3, 10, 60]), random.choice(["", " ", " ", "\n"])
    pieces = (
        random.choices(alphabet, k=random.randint(1, longest)) for _ in range(1200 // (longest + 1))
    )
    return between.join(map("".join, pieces))


def _range(first: int, last: int, random: Random, words: Sequence[str]) -> str:
    return _noise([chr(random.randint(first, last)) for _ in range(600)], random, words)


def _few(random: Random, words: Sequence[str]) -> str:
    """Repeat a few short pieces, so that their costs cannot average out."""
    kinds = (string.ascii_letters, string.punctuation, string.punctuation, string.digits + " \t\n")
    pieces = [
        "".join(random.choice(random.choice(kinds)) for _ in range(random.randint(1, 3)))
        for _ in range(random.randint(1, 3))
    ]
    return "".join(random.choices(pieces, k=300))


def _runs(alphabet: str, random: Random, words: Sequence[str]) -> str:
    unit = "".join(random.choices(alphabet, k=random.choice([1, 1, 2])))
    longest = random.choice([5, 20, 400])
    runs = (unit * random.randint(1, longest) for _ in range(800 // longest))
    return "".join(run + random.choice(words) for run in runs)


def _with_marks(random: Random, words: Sequence[str]) -> str:
    marks = [chr(code) for code in random.sample(range(0x300, 0x370), 5)]
    text = " ".join(random.choices(words, k=60))
    return "".join(char + "".join(random.choices(marks, k=random.randrange(3))) for char in text)


def _encoded(encode: Callable[[bytes], bytes], random: Random, words: Sequence[str]) -> str:
    text = " ".join(random.choices(words, k=120)).encode()
    return encode(random.choice([text, random.randbytes(700)])).decode()


def _ids(random: Random, words: Sequence[str]) -> str:
    ids = (str(uuid.UUID(bytes=random.randbytes(16))) for _ in range(25))
    return random.choice([" ", "\n", ", "]).join(ids)


def _listing(random: Random, words: Sequence[str]) -> str:
    return "\n".join(
        f"{random.choice(['-rw-r--r--', 'drwxr-xr-x', 'lrwxrwxrwx'])} 1 root root "
        f"{random.randrange(99_999):5} {'-'.join(random.choices(words, k=2))}.so.{number}"
        for number in range(20)
    )


TABLES: dict[str, Maker] = {
    "padded Markdown": partial(_padded, ("| ", " | ", " |", "-", "|")),
    "dataframe": partial(_padded, ("", "  ", "", "", "")),
    "ASCII box": partial(_padded, ("| ", " | ", " |", "-", "+")),
    "Unicode box": partial(_padded, ("│ ", " │ ", " │", "─", "┼")),
    "TSV": partial(_delimited, "\t"),
    "CSV": partial(_delimited, ",,;|"),
    "records": _records,
    "file listing": _listing,
}
NOISE: dict[str, Maker] = {
    **{f"random {name}": partial(_noise, letters) for name, letters in _ALPHABETS.items()},
    **{f"random {name}": partial(_range, *ends) for name, ends in _CODE_POINTS.items()},
    "runs of white space": partial(_runs, "  \t\r\n"),
    "runs of punctuation": partial(_runs, string.punctuation),
    "runs of letters": partial(_runs, string.ascii_letters),
    "runs of accents": partial(_runs, "".join(map(chr, range(0xC0, 0x180)))),
    "runs of patterns": _few,
    "runs of odd spaces": partial(_runs, _ODD_SPACES),
    "odd spaces": lambda random, words: random.choice(_ODD_SPACES).join(
        random.choices(words, k=150)
    ),
    "words with marks": _with_marks,
    "base64": partial(_encoded, base64.b64encode),
    "base32": partial(_encoded, base64.b32encode),
    "base85": partial(_encoded, base64.b85encode),
    "UUIDs": _ids,
}

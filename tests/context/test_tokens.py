"""The default token estimate."""
# ruff: noqa: RUF001

import base64
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.context.support import Log
from tests.support.histories import FORMAT_NAMES, picture
from threadkeep.core.tokens import count_text

# Each with its count in o200k_base.
SAMPLES = [
    (
        "Could you check whether my order has shipped yet? "
        "We moved house last week, and I'm not sure which address you have.",
        25,
    ),
    (
        '{"id": "HX42QP", "price": {"amount": 129.5, "currency": "EUR"}, '
        '"dates": ["2027-03-01", "2027-03-09"], "paid": true}',
        49,
    ),
    (
        "def mean(values: list[float]) -> float:\n    if not values:\n"
        "        raise ValueError('empty')\n    return sum(values) / len(values)\n",
        32,
    ),
    ("3f2b8c1e-9a4d-4e7f-b6a0-5c8d2e1f7a93 c71e04d9-62b5-48fa-a3c7-0e9b5d4f8126", 62),
    ("温室里的蕨类植物每周需要浇水两次。请保持通风。", 21),
    ("来週の火曜日に予約を変更したいのですが、空いていますか。", 19),
    ("Nous avons déménagé la semaine dernière et je ne sais plus quelle adresse vous avez.", 18),
    ("ሰላም እንዴት ነህ", 20),
]
UNFAMILIAR = [
    ("Ieri sera abbiamo cenato dai nonni, poi siamo tornati a piedi lungo il fiume.", 22),
    ("Muutimme viime viikolla, enkä muista kumman osoitteen annoin tilauksen yhteydessä.", 24),
    ("Kami pindah rumah minggu lalu, jadi tolong periksa alamat pengiriman pesanan saya.", 19),
    ("Tulihama wiki iliyopita, kwa hiyo tafadhali angalia anwani ya mzigo wangu.", 21),
    ("Symudon ni wythnos diwethaf, felly gwiriwch gyfeiriad fy archeb os gwelwch yn dda.", 27),
    ("ПОЧЕМУ МОЙ ЗАКАЗ ДО СИХ ПОР НЕ ДОСТАВЛЕН", 21),
    ("שָׁלוֹם, מָה שְׁלוֹמְךָ הַיּוֹם", 28),
    ("lrwxrwxrwx 1 root root 18 libavahi-glib.so.1 -> libavahi-glib.so.1.0.2", 33),
]
# Each with the count of fifty copies in o200k_base.
DENSE = {
    "padded Markdown": ("| north      | 412        | total      |            |\n", 650),
    "dataframe": ("     NaN    True      17   False       4\n", 700),
    "TSV with gaps": ("north\t\t\tprice\t\t12\t\n", 350),
    "CSV": ('7,,"Smith, J",2027-03-01,-0.25,\r\n', 900),
    "ASCII box": ("+------+-----+\n| id   |  42 |\n", 600),
    "Unicode box": ("├──────┼─────┤\n│ id   │  42 │\n", 950),
    "polytonic Greek": ("Ἐν ἀρχῇ ἦν ὁ λόγος, καὶ ὁ λόγος ἦν πρὸς τὸν θεόν. ", 2000),
    "no-break spaces": ("the\xa0total\xa0price\xa0is\u202f12\u2009000\xa0\xa0", 649),
    "half-width kana": ("ﾔﾏﾀﾞ ﾀﾛｳ ｶﾌﾞｼｷｶﾞｲｼｬ ﾌﾘｺﾐ ", 2050),
    "Cherokee": ("ᎣᏏᏲ ᏙᎯᏧ ᏣᎳᎩ ", 1500),
    "combining marks": ("he\u0337\u0321l\u0336\u0358lo\u0334 ", 651),
    "emoji": ("👨\u200d👩\u200d👧\u200d👦 🇯🇵 👍🏽 ❤️ ", 951),
    "rare Han": ("龘靐齉爨灪麤", 600),
    "hex": ("9f86d081884c7d659a2feaa0c55ad015", 950),
    "minified code": ("function(e,t){return e&&t?n[e]||(n[e]=t):!1};", 1000),
    "white space": (" \t \n\r\n  \t", 200),
    "punctuation": ("{{{{}}}}&&&&[[[[]]]]^^^^", 550),
}


@pytest.mark.parametrize("kind", DENSE)
def test_the_estimate_is_not_low_on_tables_rare_characters_and_encodings(kind):
    text, tokens = DENSE[kind]
    assert tokens <= count_text(text * 50) <= 2.5 * tokens


@given(st.text(st.characters(exclude_categories=()), min_size=1))
def test_any_text_has_a_count(text):
    assert count_text(text + "\ud800\U0010ffff") >= 7


def test_the_estimate_is_not_low_on_base64():
    text = base64.b64encode(Random(0).randbytes(3_000)).decode()
    assert 2_728 <= count_text(text) <= 1.3 * 2_728


@pytest.mark.parametrize(("text", "tokens"), SAMPLES)
def test_the_estimate_errs_a_little_high(text, tokens):
    assert tokens <= count_text(text) <= 1.3 * tokens


@pytest.mark.parametrize(("text", "tokens"), UNFAMILIAR)
def test_the_estimate_is_not_low_on_what_a_vocabulary_holds_in_pieces(text, tokens):
    assert tokens <= count_text(text) <= 1.5 * tokens


@given(st.lists(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1)))
def test_every_word_costs_a_token(words):
    assert count_text(" ".join(words)) >= len(words)


@pytest.mark.parametrize("word", ["a", "fig", "word", "north", "The", "information"])
def test_a_repeated_word_costs_a_token_each_time(word):
    assert count_text(f"{word} " * 1_000) >= 1_000


def test_a_word_and_the_mark_after_it_cost_a_token_each():
    assert count_text("The beds are ready. " * 100) >= 500


def test_a_huge_text_is_sampled_along_its_whole_length():
    prose, ids = SAMPLES[0][0] * 1_000, SAMPLES[3][0] * 1_000
    exact = 10 * (count_text(prose) + count_text(ids))
    assert count_text(prose * 10 + ids * 10) == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_a_picture_has_a_flat_cost(format):
    small, large = (Log([picture("See.", format, "QUJD" * n)], format) for n in (1, 100_000))
    assert 1_000 < small.context().tokens == large.context().tokens < 1_200

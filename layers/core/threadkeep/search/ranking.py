"""Ranks the passages of conversations. This module does no I/O.

An answer often lacks the question's words, so a passage's own match is only one signal. The others
are the matches next to it and in its session, and the speaker and dates that the query names. A
session is a short stretch of a conversation with no long pause in it.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from math import pow, sqrt
from typing import NamedTuple

from threadkeep.core.lines import day
from threadkeep.search import words
from threadkeep.search.dates import DAY, Period, periods
from threadkeep.search.keywords import Keywords, Scores
from threadkeep.search.passages import Passage

# The shares of a match's score that go to the passages after it and before it.
_NEXT, _SECOND_NEXT = 0.4, 0.25
_PREVIOUS, _SECOND_PREVIOUS = 0.3, 0.1
# The factor for a match that contains a question mark, since it is less likely to be the answer.
_CONTAINS_QUESTION = 0.8
# The bonus for the passages of the session that matches best.
_SESSION = 0.3
# The bonuses for being written on a date that the query names, or in the week after it.
_DATE, _DAYS_AFTER = 0.5, 0.3
# The factor for passages by the speaker whom the query names, and that name's weight as a term.
_SPEAKER, _SPEAKERS_NAME = 2.2, 0.15
# The factors for a passage that mentions a time: usually, and when the query asks for a time.
_TIMED, _TIMED_WHEN_ASKED = 1.2, 1.8
# The weight of the terms that are taken from the best matches.
_RELATED = 0.4
# The exponent of the penalty for length, and the length at which the penalty starts.
_BREVITY, _BRIEF_CHARACTERS = 0.15, 40
# The weight of matches by embedding: usually, and when the query contains an identifier.
_MEANING, _MEANING_BESIDE_IDENTIFIER = 0.7, 0.15

_SESSION_GAP_SECONDS = 30 * 60
_SESSION_PASSAGES = 48
_LEADING_HITS = 5
_SPEAKERS_TURNS = 3
_MENTIONS, _OWN_MENTIONS = 50, 0.1
_OTHER_ROLE = {"user": "assistant", "assistant": "user"}
_NONE = -1

_LABEL = re.compile(r"(\w+(?: \w+)?): ")
_GREETING = re.compile(r"(?:\w+,? )?(?i:hi|hey|hello|thanks|thank you),? ([A-Z]\w\w+)[,.!?]")
_NAME = re.compile(r"\w+(?:['\u2019]s\b)?")
_ASKS_WHEN = re.compile(r"\s*(when|how long|(in )?(what|which) (year|month|date|day))\b", re.I)
_TELLS_WHEN = re.compile(
    r"\b(tonight|tomorrow|ago|last|next|recently|since|week(s|end)?|months?|years?|[a-z]{2,6}day"
    r"|(19|20)\d\d)\b"
)


class ParsedQuery(NamedTuple):
    text: str
    subject: str
    """The text without the speakers' names, which say nothing of what is asked."""
    names: frozenset[str]
    speakers: frozenset[str]
    """The speaker for each name: the name itself or, if the messages carry no names, a role."""


class Ranking:
    """Numbers passages as they are added, and scores them against a query.

    A group is one conversation. Its passages must be added in order.
    """

    def __init__(self) -> None:
        self.passages: list[Passage] = []
        self._keywords = Keywords()
        self._unindexed: list[tuple[str, int, float]] = []
        self._previous: list[int] = []
        self._next: list[int] = []
        self._sessions: list[int] = []
        """For each passage, the number of the first passage of its session."""
        self._speakers: list[str] = []
        self._turns: Counter[str] = Counter()
        self._greeted: Counter[tuple[str, str]] = Counter()
        """How often a role was greeted by a name."""
        self._ends: dict[int, tuple[int, int]] = {}
        """For each group, its last passage and the number of passages in that session."""
        self._mentions_time: dict[int, bool] = {}
        self._latest = 0.0

    def add(self, group: int, passage: Passage) -> int:
        number = len(self.passages)
        last, length = self._ends.get(group, (_NONE, _SESSION_PASSAGES))
        if last == _NONE or abs(passage.at - self.passages[last].at) > _SESSION_GAP_SECONDS:
            last, length = _NONE, _SESSION_PASSAGES
        else:
            self._next[last] = number
        self._previous.append(last)
        self._next.append(_NONE)
        self._sessions.append(self._sessions[last] if length < _SESSION_PASSAGES else number)
        self._ends[group] = number, length % _SESSION_PASSAGES + 1
        speaker = _speaker_of(passage)
        self._speakers.append(speaker or passage.role)
        self._turns[speaker] += 1
        if not speaker and passage.role in _OTHER_ROLE and (hello := _GREETING.match(passage.text)):
            self._greeted[_OTHER_ROLE[passage.role], hello[1].lower()] += 1
        self._latest = max(self._latest, passage.at)
        self.passages.append(passage)
        self._unindexed.append((passage.text, group, passage.at))
        return number

    def _indexed(self) -> Keywords:
        if self._unindexed:
            self._keywords.add(self._unindexed)
            self._unindexed = []
        return self._keywords

    def parse(self, text: str) -> ParsedQuery:
        """Find the speakers that the query names."""
        names = {word: _first_name(word) for word in _NAME.findall(text)}
        named = {word: who for word, name in names.items() if (who := self._speaker_named(name))}
        subject = _NAME.sub(lambda word: "" if word[0] in named else word[0], text)
        if not subject.strip():
            subject = text
        speakers = frozenset(named.values())
        return ParsedQuery(text, subject, frozenset(names[word] for word in named), speakers)

    def _speaker_named(self, name: str) -> str | None:
        """Return the speaker who has this name, if there is one.

        Where messages carry no names, a role has a name if it is often greeted by that name and
        hardly ever says it.
        """
        if self._turns[name] >= _SPEAKERS_TURNS:
            return name
        for role in _OTHER_ROLE:
            if self._greeted[role, name] >= _SPEAKERS_TURNS:
                terms = dict.fromkeys(words.ALL.analyze(name), 1.0)
                mentions = self._indexed().best(terms, _MENTIONS, None)
                roles = [self.passages[number].role for number in mentions]
                if roles.count(role) <= _OWN_MENTIONS * len(roles):
                    return role
        return None

    def rank(
        self, query: ParsedQuery, depth: int, group: int | None, near: Scores, *, widen: bool
    ) -> tuple[list[tuple[float, int]], Scores]:
        """Score the best `depth` matches and the passages around them.

        Return the (score, number) pairs, best first, and the scores of the keyword matches alone.
        `near` holds the matches by embedding. `widen` suits a long list that is to fill a token
        budget: it also searches for the words of the best matches, and favours short passages.
        """
        keywords, text = self._indexed(), words.prepared(query.text)
        terms, phrases = keywords.terms(text), words.identifiers(text)
        names = {term for name in query.names for term in words.ALL.analyze(name)}
        terms |= dict.fromkeys(names & terms.keys(), _SPEAKERS_NAME)
        dates = self._periods(text)
        own = keywords.best(terms, depth, group, phrases)
        if dates:
            wide = [Period(start - DAY, end + 8 * DAY) for start, end in dates]
            own |= keywords.best(terms, depth, group, phrases, wide)
        own = _add_scaled({}, own, 1)
        scores = _add_scaled(own, near, _MEANING_BESIDE_IDENTIFIER if phrases else _MEANING)
        widen = widen and not phrases
        if widen:
            leading = [
                (n, score * self._speaker_boost(n, query.speakers)) for n, score in scores.items()
            ]
            leading = sorted(leading, key=lambda hit: -hit[1])[:_LEADING_HITS]
            texts = [(self.passages[n].text, score) for n, score in leading]
            related = keywords.related(texts, terms)
            scores = _add_scaled(scores, keywords.best(related, depth, group), _RELATED)
        ranked = self._with_context_signals(scores, query, dates)
        if widen:
            ranked = [(score * _brevity(self.passages[n]), n) for score, n in ranked]
        ranked.sort(reverse=True)
        # The first hit must match the query itself, and not only be the neighbour of a match.
        if lead := next((i for i, (_, n) in enumerate(ranked) if n in own or n in near), 0):
            ranked.insert(0, (ranked[0][0], ranked.pop(lead)[1]))
        return ranked, own

    def _periods(self, text: str) -> list[Period]:
        year = int(day(self._latest)[:4] or 1970)
        return periods(text, range(max(year - 4, 1), year + 1))

    def _speaker_boost(self, number: int, speakers: Collection[str]) -> float:
        return _SPEAKER if self._speakers[number] in speakers else 1

    def _with_context_signals(
        self, scores: Scores, query: ParsedQuery, dates: Sequence[Period]
    ) -> list[tuple[float, int]]:
        """Share each score with its neighbours and session, then weigh dates and speakers."""
        passages, sessions, mentions_time = self.passages, self._sessions, self._mentions_time
        totals = {
            n: s * _CONTAINS_QUESTION if "?" in passages[n].text else s for n, s in scores.items()
        }
        squares: Scores = {}
        for number, score in scores.items():
            squares[sessions[number]] = squares.get(sessions[number], 0) + score * score
        for neighbours, first, second in (
            (self._next, _NEXT, _SECOND_NEXT),
            (self._previous, _PREVIOUS, _SECOND_PREVIOUS),
        ):
            for number, score in scores.items():
                if (beside := neighbours[number]) != _NONE:
                    totals[beside] = totals.get(beside, 0) + score * first
                    if (beyond := neighbours[beside]) != _NONE:
                        totals[beyond] = totals.get(beyond, 0) + score * second
        shares = _add_scaled(
            {}, {first: sqrt(square) for first, square in squares.items()}, _SESSION
        )
        speakers = query.speakers if len(query.speakers) == 1 else ()
        when = _TIMED_WHEN_ASKED if _ASKS_WHEN.match(query.text) else _TIMED
        ranked = []
        for number, total in totals.items():
            total += shares.get(sessions[number], 0)
            if dates:
                total += _date_bonus(passages[number].at, dates)
            if number not in mentions_time:
                mentions_time[number] = bool(_TELLS_WHEN.search(passages[number].text.lower()))
            if mentions_time[number]:
                total *= when
            ranked.append(
                (total * self._speaker_boost(number, speakers) if speakers else total, number)
            )
        return ranked


def _add_scaled(scores: Scores, other: Scores, weight: float) -> Scores:
    """Add the `other` scores, scaled so that the best of them is `weight`."""
    scale = weight / (max(other.values(), default=0) or 1)
    return scores | {n: scores.get(n, 0) + score * scale for n, score in other.items()}


def _brevity(passage: Passage) -> float:
    return pow(min(_BRIEF_CHARACTERS / len(passage.text), 1), _BREVITY)


def _date_bonus(at: float, dates: Sequence[Period]) -> float:
    """Return the bonus for a passage written at `at`. Events are often told days later."""
    if any(start - DAY <= at < end + DAY for start, end in dates):
        return _DATE
    return _DAYS_AFTER if any(start <= at < end + 8 * DAY for start, end in dates) else 0


def _speaker_of(passage: Passage) -> str:
    """Return the first name from the `name`, the agent, or an opening label like `Ada: `."""
    if passage.role == "tool":
        return ""
    if passage.speaker:
        return _first_name(passage.speaker)
    label = None if passage.start else _LABEL.match(passage.text)
    return _first_name(label[1]) if label else ""


def _first_name(name: str) -> str:
    return name.replace("\u2019", "'").partition(" ")[0].removesuffix("'s").lower()

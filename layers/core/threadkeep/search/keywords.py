"""Scores texts by BM25, with a tantivy index in memory."""

from collections.abc import Iterable, Mapping, Sequence
from math import log

from tantivy import Document, FieldType, Index, Occur, Query, SchemaBuilder

from threadkeep.concurrency import no_fork
from threadkeep.search import words
from threadkeep.search.dates import Period

Scores = dict[int, float]

_WRITER_BYTES = 32_000_000
_QUERY_TERMS = 64
_STEM_LETTERS = 5
_VARIANT_WEIGHT = 0.5
_RELATED_TERMS = 20

_SCHEMA = (
    SchemaBuilder()
    .add_text_field("text", tokenizer_name="words")
    .add_unsigned_field("number", fast=True)
    .add_unsigned_field("group", indexed=True)
    .add_float_field("at", fast=True)
    .build()
)


class Keywords:
    """A keyword index whose texts are numbered from 0 as they are added.

    Queries are built from terms and never parsed, so a user's text cannot act as query syntax.
    Tantivy starts threads and works outside the interpreter's lock, so a fork waits for its calls
    to end.
    """

    @no_fork()
    def __init__(self) -> None:
        self._index = Index(_SCHEMA)
        self._index.register_tokenizer("words", words.ALL)
        self._index.config_reader("manual")
        self._searcher = self._index.searcher()

    @no_fork()
    def add(self, texts: Iterable[tuple[str, int, float]]) -> None:
        """Index these (text, group, time) triples."""
        writer = self._index.writer(_WRITER_BYTES, 1)
        for number, (text, group, at) in enumerate(texts, self._searcher.num_docs):
            document = Document()
            document.add_text("text", words.prepared(text))
            document.add_unsigned("number", number)
            document.add_unsigned("group", group)
            document.add_float("at", at)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()
        self._searcher = self._index.searcher()

    def count(self, term: str) -> int:
        return self._searcher.doc_freq("text", term)

    def terms(self, text: str) -> dict[str, float]:
        """Return the terms to search for, with weights. A long query keeps its rarest terms."""
        query_terms = dict.fromkeys(
            words.WITHOUT_STOP_WORDS.analyze(text) or words.ALL.analyze(text)
        )
        weights = {term: 1.0 for term in query_terms if self.count(term)}
        for term in [term for term in query_terms if term not in weights][:_QUERY_TERMS]:
            weights = dict.fromkeys(self._variants(term), _VARIANT_WEIGHT) | weights
        if len(weights) > _QUERY_TERMS:
            return {term: weights[term] for term in sorted(weights, key=self.count)[:_QUERY_TERMS]}
        return weights

    def _variants(self, term: str) -> list[str]:
        """Return indexed words that differ only in their ending, for languages with no stemmer
        here.
        """
        if len(term) < _STEM_LETTERS or not term.isalpha():
            return []
        prefix = term[: max(len(term) - 2, _STEM_LETTERS)]
        found = self._searcher.terms_with_prefix("text", prefix, limit=4)
        return [other for other, _ in found if len(other) <= len(term) + 3 and other.isalpha()]

    def related(
        self, texts: Iterable[tuple[str, float]], excluding: Iterable[str]
    ) -> dict[str, float]:
        """Return the most distinctive terms of these weighted texts that other texts share."""
        weights: dict[str, float] = {}
        total, known = self._searcher.num_docs, set(excluding)
        for text, weight in texts:
            for term in dict.fromkeys(words.WITHOUT_STOP_WORDS.analyze(words.prepared(text))):
                if term not in known and (count := self.count(term)) > 1:
                    weights[term] = weights.get(term, 0) + weight * log(total / count)
        best = sorted(weights, key=weights.__getitem__)[-_RELATED_TERMS:]
        return {term: weights[term] for term in best if weights[term]}

    @no_fork()
    def best(
        self,
        terms: Mapping[str, float],
        count: int,
        group: int | None,
        phrases: Sequence[Sequence[str]] = (),
        periods: Sequence[Period] = (),
    ) -> Scores:
        """Return the scores of the best `count` texts, in one group or in all.

        With `periods`, only texts from those times are returned, and they need not contain any
        term.
        """
        clauses = [(Occur.Should, _term(term, weight)) for term, weight in terms.items()]
        clauses += [(Occur.Should, _phrase(phrase)) for phrase in phrases[:_QUERY_TERMS]]
        if periods:
            clauses.append(
                _filter(Query.boolean_query([(Occur.Should, _during(p)) for p in periods]))
            )
        query = Query.boolean_query(clauses)
        if group is not None:
            own = _filter(Query.term_query(_SCHEMA, "group", group))
            query = Query.boolean_query([(Occur.Must, query), own])
        hits = self._searcher.search(query, count, count=False).hits
        numbers = self._searcher.fast_field_values("number", [address for _, address in hits])
        return {int(number or 0): hit[0] for number, hit in zip(numbers, hits, strict=True)}


def _term(term: str, weight: float) -> Query:
    query = Query.term_query(_SCHEMA, "text", term, "freq")
    return query if weight == 1 else Query.boost_query(query, weight)


def _phrase(terms: Sequence[str]) -> Query:
    return Query.phrase_query(_SCHEMA, "text", [*terms]) if len(terms) > 1 else _term(terms[0], 1)


def _during(period: Period) -> Query:
    return Query.range_query(_SCHEMA, "at", FieldType.Float, float(period.start), float(period.end))


def _filter(query: Query) -> tuple[Occur, Query]:
    return Occur.Must, Query.const_score_query(query, 0.0)

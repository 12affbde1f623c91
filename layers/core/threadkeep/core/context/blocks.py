"""Groups as a context shows them, cached on their entries from turn to turn."""

from collections.abc import Callable, Collection, Sequence

from threadkeep.concurrency import cached_property
from threadkeep.core.context.groups import Group, awaits_more, group_at
from threadkeep.core.context.render import UNLIMITED, Lens, Note, Trim, item_ids, render
from threadkeep.core.entry import Entry
from threadkeep.core.format import Format
from threadkeep.core.parts import Part
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.tokens import TokenCounter, meter_for

_CACHED_VIEWS = 4
_LEAST_BODY = 32  # Tokens: a start, an end and the pointer between them.
_LEAST_RESULT = 160  # Results give way alone only down to this.
_AS_STORED = Trim()
_lenses: dict[tuple[object, ...], Lens] = {}


def lens_for(
    format: Format, view: ContextPolicy, counter: TokenCounter | None, budget: int
) -> Lens:
    """Return the same lens for the same settings, since cached blocks are found by it."""
    cap = view.max_result_tokens
    key = format, view.tokenizer, id(counter), budget, cap  # The lens keeps its counter alive.
    lens = _lenses.get(key)
    if lens is None:
        if len(_lenses) >= 1024:
            _lenses.clear()
        meter = meter_for(view.tokenizer, counter)
        lens = _lenses[key] = Lens(format, meter, budget, cap or budget // 2, cap or budget // 4)
    return lens


class Block:
    """A group written for a provider, with what it costs. It may be empty."""

    def __init__(self, group: Group, lens: Lens, trim: Trim = _AS_STORED) -> None:
        self.group, self.lens, self.trim = group, lens, trim
        shown, self.notes = render(group, lens, trim)
        head, target = group.lead[0], lens.format
        self.entries = [*group.lead, *group.followers]
        self.span = len(self.entries)
        self.first = head.seq
        self.last = max(group.lead[-1].seq, group.answers[-1].entry.seq if group.answers else 0)
        self.is_scattered = not {answer.entry for answer in group.answers} <= set(self.entries)
        self.role = head.role if shown else None
        self.is_request = head.is_request and bool(shown)
        self.has_calls = any(entry.calls for entry in group.lead)
        self.messages = [entry.sendable[0] for entry in shown]
        self.tokens = sum(map(lens.meter.entry, shown))
        self.size = sum(entry.sendable[1] + 1 for entry in shown)
        self.stored_size = sum(entry.sendable[1] for entry in self.entries)
        # A repair or a conversion can add messages, and the limit holds for both counts.
        self.count = max(self.span, len(shown)) if self.role not in (None, "system") else 0
        self.system = []
        if self.role == "system" and not target.inline_system:
            self.system, self.messages = self.messages, []
        self.markers = sum(map(target.count_markers, self.system or self.messages))
        self.has_thinking = target.binds_thinking and any(
            part.kind == "thinking" for entry in shown for part in entry.reading.parts
        )
        self.ids: list[str | None] = []
        if target.unique_calls:
            self.ids = [call.id for entry in shown for call in entry.calls]
        elif target.linked_items:
            self.ids = item_ids(shown)
        self.is_notable = bool(self.notes or self.system or self.markers)
        # No later message can change a settled group, so it is reused without a second look.
        if self.has_calls:
            own = sum(len(entry.results) for entry in group.followers)
            self.is_settled = own == sum(len(entry.calls) for entry in group.lead)
        else:
            self.is_settled = not (head.role == "system" or head.results or awaits_more(head))
        self._variants: dict[Trim | int, Block] = {}

    @cached_property
    def without_thinking(self) -> "Block":
        return _shaped(self.group, self.lens, Trim(thinking=False))

    def renamed(self, salt: int) -> "Block":
        """Return this block without the ids that it has now."""
        linked = self.lens.format.linked_items
        trim = self.trim._replace(plain=True) if linked else self.trim._replace(salt=salt)
        return self._variant(trim).squeezed(self.tokens)

    def without_attachments(self, excess: int) -> "Block":
        """Return this block lighter by `excess` bytes, or with no attachments."""
        parts = (part for entry in self.entries for part in entry.reading.parts)
        sizes = [len(media.data) for part in parts for media in part.media][: self.trim.attachments]
        if not any(sizes):
            return self
        while sizes and excess > 0:
            excess -= sizes.pop()
        return self._variant(self.trim._replace(attachments=len(sizes))).squeezed(self.tokens)

    def _variant(self, trim: Trim) -> "Block":
        return self._variants.get(trim) or self._keep(trim, Block(self.group, self.lens, trim))

    def squeezed(self, tokens: int) -> "Block":
        """Return this block within `tokens`, or as small as it gets. Results give way first."""
        if self.tokens <= tokens:
            return self
        return self._variants.get(tokens) or self._keep(tokens, self._squeeze(tokens))

    def _keep(self, key: Trim | int, block: "Block") -> "Block":
        if len(self._variants) >= _CACHED_VIEWS:
            self._variants.clear()
        self._variants[key] = block
        return block

    def _squeeze(self, tokens: int) -> "Block":
        group, lens = self.group, self.lens
        parts = [part for entry in self.entries for part in entry.reading.parts]
        results = [answer.result for answer in group.answers]
        bodies = [part for part in parts if part.kind in ("text", "call", "other")]
        trim = self.trim._replace(results=UNLIMITED, bodies=UNLIMITED)
        if results and (block := self._level(trim, results, tokens, False)).tokens <= tokens:
            return block
        block = self._level(trim, results + bodies, tokens, True)
        attachments = min(trim.attachments, sum(len(part.media) for part in parts))
        while block.tokens > tokens and attachments:
            attachments = max(attachments - 1 - (block.tokens - tokens) // lens.meter.attachment, 0)
            block = self._level(
                trim._replace(attachments=attachments), results + bodies, tokens, True
            )
        # The provider wants the signed thinking of a step back, so that one is never dropped.
        if block.tokens > tokens and trim.thinking and not (self.has_calls and self.has_thinking):
            block = self._level(block.trim._replace(thinking=False), results + bodies, tokens, True)
        if (
            block.tokens > tokens
            and self.span == 1
            and not self.has_calls
            and self.entries[0].text.strip()
        ):
            whole = [Part("text", self.entries[0].text)]
            block = self._level(Trim(plain=True, as_text=True), whole, tokens, True)
        return block if block.tokens < self.tokens else self

    def _level(self, trim: Trim, parts: list[Part], tokens: int, bodies: bool) -> "Block":
        """Find one limit for all these parts that brings the block within `tokens`."""
        sizes = sorted(part.tokens(self.lens.meter.count) for part in parts)
        least = _LEAST_BODY if bodies else _LEAST_RESULT
        share = tokens
        while True:
            level = max(_water_level(sizes, share), least)
            limits = trim._replace(results=level, bodies=level if bodies else UNLIMITED)
            block = Block(self.group, self.lens, limits)
            if block.tokens <= tokens or level == least:
                return block
            used = sum(min(size, level) for size in sizes)
            share = min(share, used) - max(block.tokens - tokens, used // 32)


def _water_level(sizes: list[int], total: int) -> int:
    """Return the highest limit under which the sizes, smallest first, add up to `total`."""
    for index, size in enumerate(sizes):
        if size * (len(sizes) - index) > total:
            return total // (len(sizes) - index)
        total -= size
    return sizes[-1] if sizes else 0


def _shaped(group: Group, lens: Lens, trim: Trim = _AS_STORED) -> Block:
    block = Block(group, lens, trim)
    # What could never fit takes half the budget, the same on every turn.
    return block.squeezed(lens.budget // 2) if block.tokens > lens.budget else block


def _cached(key: object, group: Group, make: Callable[[], Block]) -> Block:
    views = group.lead[0].views
    block: Block | None = views.get(key)
    if block is None or block.group != group:
        if len(views) >= _CACHED_VIEWS:
            views.clear()
        block = views[key] = make()
    return block


def block_of(group: Group, lens: Lens) -> Block:
    return _cached((lens, "open") if group.open else lens, group, lambda: _shaped(group, lens))


def prompt_block(entry: Entry, lens: Lens) -> Block:
    """Return a message that is never shortened, such as one of the system prompt."""
    group = Group([entry])
    return _cached((lens, "prompt"), group, lambda: Block(group, lens))


def blocks_of(entries: list[Entry], lens: Lens, prompt: Collection[str] = ()) -> list[Block]:
    """Group the messages. A system message whose text is in `prompt` gives an empty block."""
    blocks = []
    claimed: set[Part] = set()
    index, end = 0, len(entries)
    displaced = False  # An earlier call has taken a result from further on.
    while index < end:
        entry = entries[index]
        block = entry.views.get(lens)
        if (
            block is None
            or not block.is_settled
            or (
                block.span > 1
                and (displaced or entries[index : index + block.span] != block.entries)
            )
        ):
            if entry.role == "system" and entry.text in prompt:
                block = _resent(entry, lens)
            else:
                block = block_of(group_at(entries, index, claimed), lens)
                displaced = displaced or block.is_scattered
        blocks.append(block)
        index += block.span
    return blocks


def _resent(entry: Entry, lens: Lens) -> Block:
    block: Block | None = entry.views.get("resent")
    if block is None:
        empty = Entry(entry.seq, {"role": "system", "content": ""}, entry.format)
        block = Block(Group([empty]), lens)
        block.stored_size = entry.sendable[1]
        block.notes, block.is_notable = [Note("repaired", "resent_prompt", entry.seq)], True
        entry.views["resent"] = block
    return block


def newest_index(blocks: Sequence[Block]) -> int | None:
    """Return where the last thing was said, system messages aside."""
    return next((i for i in reversed(range(len(blocks))) if blocks[i].count), None)


def left_open(block: Block) -> Block:
    """Return the newest block with its unanswered calls left open: their tools may be running."""
    if block.is_settled or block.entries[-1].role == "user" or not block.group.unanswered:
        return block
    return block_of(block.group._replace(open=True), block.lens)

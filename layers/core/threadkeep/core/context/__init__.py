"""Building a context: the messages to send to a model, valid for its provider and in budget.

`build_context` is the entry point. The modules, in the order in which it uses them:

- `groups` puts each tool call together with its results, since no cut may part them.
- `render` writes one group in the provider's format, repaired and shortened.
- `blocks` holds a rendered group with its cost, and caches it from turn to turn.
- `reader` reads the newest blocks, and no more of them than the budget needs.
- `window` knows which blocks must stay, and where the window can start.
- `planner` decides which tool output becomes `stubs`, and which turns leave the window.
- `select` applies the strategy, and adds the `summary_message`.
- `inserts` writes the other messages that a context adds, such as what was recalled.
- `build` puts the parts in order, and `explain` writes the report.
"""

from threadkeep.core.context.build import build_context
from threadkeep.core.context.inserts import Recollection
from threadkeep.core.context.report import Context, Report
from threadkeep.core.context.window import Candidate, WindowPolicy
from threadkeep.core.tokens import TokenCounter

__all__ = [
    "Candidate",
    "Context",
    "Recollection",
    "Report",
    "TokenCounter",
    "WindowPolicy",
    "build_context",
]

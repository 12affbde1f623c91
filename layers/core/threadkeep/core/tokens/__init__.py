"""Counting the tokens of texts, attachments and whole messages.

`meter` counts a message. For text it uses `estimate`, which sums the fitted `weights` of the
`ngrams` in it. For files it uses `attachments` and `pdf`.
"""

from threadkeep.core.tokens.estimate import count_text
from threadkeep.core.tokens.meter import Meter, TokenCounter, meter_for

__all__ = ["Meter", "TokenCounter", "count_text", "meter_for"]

"""Lists the planner's and the roll-up's chosen constants, and changes one of them for a while."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

from threadkeep.core import compaction
from threadkeep.core.context import sizes
from threadkeep.core.rollup import choosing, ranking

_BY_A_FIFTH = (0.8, 1.2)
_BY_HALF = (0.5, 1.5)
_TWOFOLD = (0.5, 2.0)


class Constant(NamedTuple):
    value: float
    tried: tuple[float, ...]
    """A lower value and a higher one."""
    set_to: Callable[[float], AbstractContextManager[Any]]


def chosen() -> dict[str, Constant]:
    """Return each constant by name, with the value that it has in the source."""
    found = {
        name: _share(_attribute(sizes, name, _BY_A_FIFTH))
        for name in ("FULL_AT", "KEEP_MAX", "KEEP_MIN", "TOTAL_AFTER_CUT", "WHOLE_TURN")
    }
    for index, attempt in enumerate(sizes.STUB_ATTEMPTS):
        for field, value in attempt._asdict().items():
            set_to = partial(_stub_attempt, index, field)
            found[f"STUB_ATTEMPTS[{index}].{field}"] = _share(_around(value, _BY_A_FIFTH, set_to))
    found["rollup_allowance_for, times"] = _around(1, _BY_A_FIFTH, _scaled_allowance)
    for section in choosing._SHARES:
        found[f"_SHARES[{section}]"] = _share(_item(choosing._SHARES, section, _BY_HALF))
    for name in ("_PROSE_VALUES_SHARE", "_CHAT_SHARE"):
        found[name] = _share(_attribute(choosing, name, _BY_HALF))
    for kind in ranking._AGEING:
        found[f"_AGEING[{kind}]"] = _item(ranking._AGEING, kind, _TWOFOLD)
    for name in ("_REPLACED_AGEING", "_RECENT_MESSAGES"):
        found[name] = _attribute(ranking, name, _TWOFOLD)
    return found


def _around(
    value: float, factors: tuple[float, ...], set_to: Callable[[float], AbstractContextManager[Any]]
) -> Constant:
    return Constant(value, tuple(round(value * factor, 6) for factor in factors), set_to)


def _share(constant: Constant) -> Constant:
    return constant._replace(tried=tuple(min(value, 1) for value in constant.tried))


def _attribute(module: ModuleType, name: str, factors: tuple[float, ...]) -> Constant:
    return _around(getattr(module, name), factors, lambda new: patch.object(module, name, new))


def _item(table: dict[Any, float], key: str, factors: tuple[float, ...]) -> Constant:
    return _around(table[key], factors, lambda new: patch.dict(table, {key: new}))


def _stub_attempt(index: int, field: str, new: float) -> AbstractContextManager[Any]:
    attempts = list(sizes.STUB_ATTEMPTS)
    attempts[index] = attempts[index]._replace(**{field: new})
    return patch.object(sizes, "STUB_ATTEMPTS", tuple(attempts))


@contextmanager
def _scaled_allowance(factor: float) -> Iterator[None]:
    allowance = sizes.rollup_allowance_for

    def scaled(*arguments: Any) -> int:
        return round(factor * allowance(*arguments))

    # The worker imports the function by name, so it has a reference of its own.
    name = allowance.__name__
    with patch.object(sizes, name, scaled), patch.object(compaction, name, scaled):
        yield

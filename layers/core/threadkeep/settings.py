"""The settings of a deployment, which the operator gives as THREADKEEP_* variables."""

import os
from dataclasses import dataclass, field

from pydantic import ValidationError

from threadkeep.core.errors import ConfigurationError
from threadkeep.core.policy import Policy


@dataclass(frozen=True)
class Settings:
    store: str | None = None
    """A store URL. None means SQLite in the user's data folder."""
    model: str | None = None
    models: tuple[str, ...] = ()
    """Further models that a conversation may choose for its summaries."""
    policy: Policy = field(default_factory=Policy)
    embedding_model: str | None = None

    @classmethod
    def from_env(cls) -> "Settings":
        def read(name: str) -> str:
            return os.environ.get(f"THREADKEEP_{name}", "").strip()

        try:
            policy = Policy.model_validate_json(read("POLICY")) if read("POLICY") else Policy()
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(["THREADKEEP_POLICY", *map(str, problem["loc"])])
            raise ConfigurationError(f"{where}: {problem['msg']}") from None
        return cls(
            store=read("STORE") or None,
            model=read("MODEL") or None,
            models=tuple(name.strip() for name in read("MODELS").split(",") if name.strip()),
            policy=policy,
            embedding_model=read("EMBEDDING_MODEL") or None,
        )

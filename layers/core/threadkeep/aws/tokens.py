"""Verifies the access tokens of one OpenID Connect issuer. A token always stands for one user."""

import hashlib
import json
from contextlib import suppress
from typing import Any
from urllib.request import urlopen

import jwt

from threadkeep.concurrency import cached_property
from threadkeep.core import names
from threadkeep.core.errors import ConfigurationError, Unauthorized, Unavailable
from threadkeep.log.keys import Principal

# Only asymmetric algorithms: with a shared-secret one, the public key would be enough to sign.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_TIMEOUT_SECONDS = 3
_HASHED = "sha256:"


class Tokens:
    def __init__(self, issuer: str, audiences: str, tenant: str) -> None:
        """`audiences` are separated by commas."""
        self._issuer, self._tenant = issuer, tenant
        self._audiences = [name.strip() for name in audiences.split(",") if name.strip()]

    def authenticate(self, token: str) -> tuple[Principal, int]:
        """Return the token's user, and when it expires. An error never quotes the token."""
        try:
            claims = self._verified(token)
        except jwt.PyJWKClientConnectionError:
            raise Unavailable("the issuer's keys could not be fetched") from None
        except (jwt.PyJWTError, ValueError, TypeError) as error:
            raise Unauthorized(type(error).__name__) from None
        # Cognito's access tokens name a client in place of an audience.
        meant_for = claims.get("aud", claims.get("client_id"))
        meant_for = meant_for if isinstance(meant_for, list) else [meant_for]
        if not any(audience in meant_for for audience in self._audiences):
            raise Unauthorized("the token is for another audience")
        if claims.get("token_use", "access") != "access":
            raise Unauthorized("the token is not an access token")
        if not claims["sub"]:
            raise Unauthorized("the token's subject is empty")
        return Principal(self._tenant, user_id_of(claims["sub"])), int(claims["exp"])

    def _verified(self, token: str) -> dict[str, Any]:
        key_id = jwt.get_unverified_header(token).get("kid", "")
        return jwt.decode(
            token,
            self._keys.get_signing_key(key_id).key,
            algorithms=_ALGORITHMS,
            issuer=self._issuer,
            # An issuer whose clock is a second ahead must not have its new tokens refused.
            options={"require": ["exp", "sub"], "verify_aud": False, "verify_iat": False},
        )

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        url = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as reply:
                found = json.load(reply)
        except (OSError, ValueError) as error:
            raise Unavailable(f"{url} could not be read ({type(error).__name__})") from None
        if found["issuer"] != self._issuer:
            raise ConfigurationError(f"JwtIssuer must be exactly {found['issuer']}")
        if not found["jwks_uri"].startswith("https://"):
            raise ConfigurationError("the issuer must serve its keys over HTTPS")
        return jwt.PyJWKClient(found["jwks_uri"], timeout=_TIMEOUT_SECONDS)


def user_id_of(subject: str) -> str:
    """Return the token's subject if it is a valid user id, or else a hash of it.

    A subject that looks like such a hash is hashed too, so two subjects never share an id.
    """
    if not subject.startswith(_HASHED):
        with suppress(ValueError):
            return names.check_id(subject)
    return _HASHED + hashlib.sha256(subject.encode("utf-8", "surrogatepass")).hexdigest()

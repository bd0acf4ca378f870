"""The settings that protect the HTTP API: tokens, their roles, and TLS."""

import re
import ssl
from typing import Annotated, Literal, NoReturn

from pydantic import AfterValidator, Field, SecretStr

from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.base import File, Section

HOW_TO_MAKE_A_TOKEN = "`openssl rand -hex 16` makes one"

Role = Literal["read", "triage", "ingest", "admin"]
INCLUDED_ROLES: dict[Role, tuple[Role, ...]] = {
    "read": ("read",),
    "triage": ("read", "triage"),
    "ingest": ("ingest",),
    "admin": ("read", "triage", "ingest", "admin"),
}
"""By a token's role, the roles whose operations the token may use."""


def _long_enough(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]{16,1000}", token.get_secret_value()):
        rule = "a token is 16 or more ASCII characters without spaces"
        raise ValueError(f"{rule}; {HOW_TO_MAKE_A_TOKEN}")
    return token


Token = Annotated[SecretStr, AfterValidator(_long_enough)]


class NamedToken(Section):
    """The token of one person or program, and its role."""

    name: str = Field(min_length=1, max_length=100)
    token: Token
    role: Role


class TlsSettings(Section):
    """The PEM files of the server's certificate chain and of its private key."""

    certificate: File
    key: File

    def load(self) -> ssl.SSLContext:
        """Build the server's TLS context from the certificate and key files. Raises `InputError` if
        they cannot be used."""

        def no_password() -> NoReturn:  # OpenSSL would ask for one on the terminal
            raise InputError(f"tls: the key {self.key} must not have a password")

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, no_password)
        except OSError as error:
            unfit = isinstance(error, ssl.SSLError)
            cause = "they are not a certificate and its key in PEM" if unfit else error.strerror
            files = f"{self.certificate} and {self.key}"
            raise InputError(f"tls: cannot use {files}: {cause}") from None
        return context

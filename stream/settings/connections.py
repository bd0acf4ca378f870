"""Where events come from, and where alerts go."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from stream.settings.base import File, Name, Names, Section, listed


def _server(text: str) -> str:
    if "/" in text or not text or (":" in text and not text.rpartition(":")[2].isdecimal()):
        raise ValueError(f"{text!r} is not a broker's address such as 127.0.0.1:9092")
    return text


Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Broker(Section):
    """The keys are kafka-python's."""

    bootstrap_servers: Annotated[
        list[Annotated[str, AfterValidator(_server)]], BeforeValidator(listed), Field(min_length=1)
    ]
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_cafile: File | None = None
    ssl_certfile: File | None = None
    ssl_keyfile: File | None = None
    ssl_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_plain_username: str | None = None
    sasl_plain_password: SecretStr | None = None

    @pydantic.model_validator(mode="after")
    def _fits_protocol(self) -> Self:
        for key in Broker.model_fields:
            layer, given = key.partition("_")[0].upper(), getattr(self, key) is not None
            if layer in ("SSL", "SASL") and given and layer not in self.security_protocol:
                raise ValueError(f"`{key}` needs a `security_protocol` with {layer}")
            if layer == "SASL" and not given and layer in self.security_protocol:
                raise ValueError(f"{self.security_protocol} needs `{key}`")
        return self


class KafkaInput(Broker):
    topics: Annotated[list[Topic], BeforeValidator(listed), Field(min_length=1)]
    group_id: Name = "graphvigil"


class KafkaOutput(Broker):
    topic: Topic


class Source(Section):
    kafka: KafkaInput | None = None
    file: File | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        return self._one_of("kafka", "file")


class Subscription(Section):
    name: Name
    detectors: Names | None = None
    kafka: KafkaOutput

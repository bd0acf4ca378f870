"""Subscriptions. No answer holds a receiver's address, which can be a secret."""

import re
from typing import Any, Literal, Self

import pydantic
from fastapi import APIRouter, Depends, HTTPException
from pydantic.json_schema import SkipJsonSchema

from graphvigil.stream.delivery.dispatch import Targets
from graphvigil.stream.delivery.receivers import kind_of
from graphvigil.stream.errors import InputError, UnknownError
from graphvigil.stream.settings.subscriptions import Filters, Subscription
from graphvigil.stream.web.access import Calling, needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.schemas import Shape, problems

router = APIRouter(prefix="/subscriptions", tags=["subscriptions"])

_APPRISE_OPTIONS = ("to", "cc", "bcc", "from", "name", "user", "pass", "smtp", "mode", "format")


class NewSubscription(Subscription):
    """A subscription as in the configuration, except that it cannot name a file of the service's
    machine."""

    model_config = pydantic.ConfigDict(defer_build=False)  # or the first request logs a warning
    name: str = pydantic.Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9 ._-]*$", max_length=200)
    file: SkipJsonSchema[Any] = None

    @pydantic.model_validator(mode="after")
    def _names_no_file(self) -> Self:
        kafka = self.kafka
        if self.file is not None or (
            kafka and (kafka.ssl_cafile or kafka.ssl_certfile or kafka.ssl_keyfile)
        ):
            raise ValueError("only a subscription in the configuration may name a file")
        url = self.apprise.url.get_secret_value() if self.apprise else ""
        options = re.findall(r"[?&;]([^=?&;]*)=", url)
        if not set(options) <= set(_APPRISE_OPTIONS):  # some others read a file
            raise ValueError(f"here an Apprise URL's options are {', '.join(_APPRISE_OPTIONS)}")
        return self


class SubscriptionState(Shape):
    """A subscription's filters and backlog, without its address."""

    name: str
    receiver: str
    origin: Literal["configuration", "api"]
    filters: dict[str, list[str] | float | str]
    waiting: int
    parked: int
    failing: bool


class Subscriptions(Shape):
    """All the subscriptions."""

    subscriptions: list[SubscriptionState]


async def _needs_token(context: Served) -> None:
    if not context.settings().all_tokens:
        raise HTTPException(403, "to change subscriptions, give the service a `token`")


@router.get("", openapi_extra=needs("read"))
def list_subscriptions(context: Served) -> Subscriptions:
    """List the subscriptions of the configuration, and those that the API created."""
    known = context.dispatch.subscribers.values()
    return Subscriptions(subscriptions=[_state(context, *pair) for pair in known])


@router.post(
    "",
    status_code=201,
    dependencies=[Depends(_needs_token)],
    responses=problems(400, 409, 413),
    openapi_extra=needs("admin"),
)
def create_subscription(
    context: Served, caller: Calling, subscription: NewSubscription
) -> SubscriptionState:
    """Create a subscription. It starts with the next alert, and outlives a restart."""
    settings, caller.created = context.settings(), subscription.name
    try:
        settings.check_subscription(subscription)
    except ValueError as error:
        raise InputError(str(error)) from None
    return _state(context, subscription, context.ask(lambda _: context.dispatch.add(subscription)))


@router.delete(
    "/{name}",
    status_code=204,
    dependencies=[Depends(_needs_token)],
    responses=problems(404, 409),
    openapi_extra=needs("admin"),
)
def delete_subscription(context: Served, name: str) -> None:
    """Delete a subscription that the API created. Its waiting alerts are dropped."""
    if not context.ask(lambda _: context.dispatch.remove(name)):
        raise UnknownError(f"there is no subscription named `{name}`")


def _state(context: Context, subscription: Subscription, targets: Targets) -> SubscriptionState:
    return SubscriptionState(
        name=subscription.name,
        receiver=kind_of(subscription),
        origin="api" if subscription.name in context.dispatch.added else "configuration",
        filters=subscription.model_dump(include=set(Filters.model_fields), exclude_none=True),
        waiting=targets.waiting,
        parked=targets.parked,
        failing=targets.failing,
    )

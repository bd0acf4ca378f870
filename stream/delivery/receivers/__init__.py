"""Receivers: the places that alerts are sent to, with one module for each kind."""

from importlib import import_module

from graphvigil.stream.delivery.receivers.base import Receiver
from graphvigil.stream.settings.subscriptions import Subscription

_RECEIVERS = {
    "kafka": "kafka.KafkaReceiver",
    "webhook": "webhook.WebhookReceiver",
    "alertmanager": "alertmanager.AlertmanagerReceiver",
    "apprise": "chat.AppriseReceiver",
    "file": "lines.FileReceiver",
}
"""The kinds of receiver, by their key in a subscription. Each is imported only if it is used."""


def kind_of(subscription: Subscription) -> str:
    """The key that names a subscription's receiver, such as `webhook`."""
    return next(key for key in _RECEIVERS if getattr(subscription, key))


def receivers_for(subscription: Subscription) -> list[Receiver]:
    """A receiver for each target of a subscription. Most have one."""
    key = kind_of(subscription)
    module, name = _RECEIVERS[key].split(".")
    kind: type[Receiver] = getattr(import_module(f"{__name__}.{module}"), name)
    return kind.targets(getattr(subscription, key))


def numbered(name: str, receivers: list[Receiver]) -> dict[str, Receiver]:
    """A subscription's targets by the names that messages use: `chat`, `chat#2` and so on."""
    return {name + f"#{n + 1}" * (n > 0): receiver for n, receiver in enumerate(receivers)}

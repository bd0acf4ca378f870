"""Where alerts go."""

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
"""By a subscription's key. Each is loaded only if it is used."""


def kind_of(subscription: Subscription) -> str:
    return next(key for key in _RECEIVERS if getattr(subscription, key))


def receiver_for(subscription: Subscription) -> Receiver:
    key = kind_of(subscription)
    module, name = _RECEIVERS[key].split(".")
    receiver: Receiver = getattr(import_module(f"{__name__}.{module}"), name)(
        getattr(subscription, key)
    )
    return receiver

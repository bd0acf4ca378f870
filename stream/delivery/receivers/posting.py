"""One HTTP POST, and what its answer means for the message."""

import time
from collections.abc import Mapping

from graphvigil.stream.delivery.receivers.base import EndedError, RefusedError, UndeliveredError
from graphvigil.stream.http import Client, parse_date

REFUSALS = (400, 413, 415, 422)
"""The HTTP statuses that mean a message can never be sent. Any other failure may pass."""


def post(client: Client, body: bytes, headers: Mapping[str, str]) -> float | None:
    """Post JSON, or raise the error that says what to do with it. Returns the time by the
    receiver's clock, rounded down to a second, if it gave one."""
    headers = {"content-type": "application/json", **headers}
    try:
        with client.request("POST", data=body, headers=headers) as answer:
            status, given = answer.status_code, answer.headers
    except ConnectionError as error:
        raise UndeliveredError(str(error)) from None
    reason = f"{client.host} answered {status}"
    if status == 410:
        raise EndedError(reason)
    if status in REFUSALS:
        raise RefusedError(reason)
    if not 200 <= status < 300:
        raise UndeliveredError(reason, _seconds(given.get("retry-after", "")))
    return parse_date(given.get("date", ""))


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    return max(0.0, (parse_date(retry_after) or 0.0) - time.time())

"""One HTTP POST, and what its answer means for the message."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from urllib.parse import urlsplit

import requests

from graphvigil.stream.delivery.receivers.base import EndedError, RefusedError, UndeliveredError

REFUSALS = (400, 413, 415, 422)
"""These blame the message. Any other failure is the receiver's, and may be mended."""
_TIMEOUT = 15


class Poster:
    """A URL can hold a secret, so only its host is ever named."""

    def __init__(self, url: str) -> None:
        self._url, self._host = url, urlsplit(url).netloc.rpartition("@")[2]
        self._session = requests.Session()
        self._session.headers["user-agent"] = f"graphvigil/{version('graphvigil')}"

    def post(self, body: bytes, headers: Mapping[str, str]) -> None:
        options = {"allow_redirects": False, "stream": True, "timeout": _TIMEOUT}
        headers = {"content-type": "application/json", **headers}
        try:
            with self._session.post(self._url, body, headers=headers, **options) as answer:  # type: ignore[arg-type]
                status, wait = answer.status_code, _seconds(answer.headers.get("retry-after", ""))
        except (OSError, ValueError) as error:
            raise UndeliveredError(f"cannot reach {self._host} ({type(error).__name__})") from None
        reason = f"{self._host} answered {status}"
        if status == 410:
            raise EndedError(reason)
        if status in REFUSALS:
            raise RefusedError(reason)
        if not 200 <= status < 300:
            raise UndeliveredError(reason, wait)

    def close(self) -> None:
        self._session.close()


def _seconds(retry_after: str) -> float:
    try:
        return (
            float(retry_after)
            if retry_after.isdecimal()
            else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0.0

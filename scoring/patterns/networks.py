"""IP addresses and networks, as conditions read them. IPv4 numbers may be padded with zeros."""

import ipaddress
import re
from functools import lru_cache
from socket import AF_INET, AF_INET6, inet_pton
from typing import Any

_PADDING = re.compile(r"(?<![\d:])0+(?=\d+(\.|/|$))")
_MAPPED = bytes(10) + b"\xff\xff"
"""How an IPv6 address begins that stands for an IPv4 one."""


def network(text: str) -> Any:
    """Parse an IP network. Raises `ValueError`."""
    return ipaddress.ip_network(_unpadded(text.strip()), strict=False)


@lru_cache(maxsize=65536)
def address(text: str) -> Any:
    """Parse an IP address, or return None."""
    return ipaddress.ip_address(found) if (found := packed(text)) else None


def packed(text: str) -> bytes:
    """Return the 4 or 16 bytes of an IP address, or none if the text is no address."""
    try:
        if ":" in text:
            return inet_pton(AF_INET6, text.partition("%")[0]).removeprefix(_MAPPED)
        if text.count(".") == 3:
            return inet_pton(AF_INET, _unpadded(text) if ".0" in "." + text else text)
    except (OSError, ValueError):
        pass
    return b""


def bounds(text: str) -> tuple[bytes, bytes]:
    """Return the first and the last address of a network or an address, `packed`. They are empty
    if the text is neither. It is several times as fast as `network`."""
    start, slash, prefix = text.partition("/")
    if not (first := packed(start)) or not slash:
        return first, first
    width = 128 if ":" in start else 32
    if prefix.isdecimal() and len(prefix) < 4:
        free = width - int(prefix)
    else:
        free = width - network(text).prefixlen  # which may be a mask
    if not 0 <= free <= 8 * len(first):
        raise ValueError(text)
    hosts, number = (1 << free) - 1, int.from_bytes(first)
    return (number & ~hosts).to_bytes(len(first)), (number | hosts).to_bytes(len(first))


def _unpadded(text: str) -> str:
    return text if ":" in text or len(text) > 20 else _PADDING.sub("", text)

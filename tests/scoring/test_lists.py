"""Watch lists, against looking at every entry."""

import ipaddress
import random

import pytest

from graphvigil.scoring.patterns.conditions import Feature, Values
from graphvigil.scoring.patterns.lists import WatchList


def listed(entries, *values):
    found = Feature("v", "list", entries=WatchList.of(entries)).of(Values.of(values))
    return [value for value, is_listed in zip(values, found, strict=True) if is_listed == 1]


def test_a_text_must_be_spelt_alike_and_a_number_need_not():
    entries = ["1.10", "007", "22", "cafe\u0301", "9007199254740993", "10.1.2.3/login"]
    texts = ["1.10", "007", "22", "café", "9007199254740993", "10.1.2.3/login"]
    assert listed(entries, *texts, "1.1", "7", "CAFÉ", "9007199254740992", "10.1.2.3") == texts
    assert listed(entries, 1.1, 22.0, 7.0, 2.0**53, None) == [1.1, 22.0]
    assert listed([], "a", "10.0.0.1", 1.0) == []


def test_an_address_may_be_spelt_in_any_way():
    entries = [
        "010.001.000.000/16",
        "2001:DB8::1",
        "192.168.0.9/255.255.255.0",
        "::ffff:8.8.8.8/128",
    ]
    inside = ["10.1.002.3", "::ffff:10.1.0.0", "2001:db8:0::1", "192.168.0.1", "8.8.8.8"]
    assert listed(entries, *inside, "10.2.0.0", "::a01:0", "10.1.0", "10.1.0.0\0") == inside


@pytest.mark.parametrize("entry", ["10.0.0.0/33", "::/129", "10.0.0.0/"])
def test_a_network_that_cannot_be_is_refused(entry):
    with pytest.raises(ValueError, match="is not a network"):
        WatchList.of([entry])


@pytest.mark.parametrize("seed", range(20))
def test_nested_networks_of_both_kinds(seed):
    draw = random.Random(seed)

    def address():
        return ipaddress.ip_address(bytes(draw.choices([0, 0, 1, 255], k=draw.choice([4, 16]))))

    starts = [address() for _ in range(30)]
    entries = [f"{start}/{draw.randint(8, start.max_prefixlen)}" for start in starts]
    networks = [ipaddress.ip_network(entry, strict=False) for entry in entries]
    edges = [int(network[end]) + off for network in networks for end, off in [(0, -1), (-1, 1)]]
    tried = [*starts, *(network[end] for network in networks for end in (0, -1))]
    tried += [ipaddress.ip_address(number) for number in edges if 0 <= number < 2**128]
    tried = [
        a for a in (*tried, *(address() for _ in range(50))) if not getattr(a, "ipv4_mapped", 0)
    ]
    wanted = [str(each) for each in tried if any(each in network for network in networks)]
    assert listed(entries, *map(str, tried)) == wanted


def test_lists_are_equal_if_their_entries_are():
    assert WatchList.of(["a", "b", "a"]) == WatchList.of(["b", "a"]) != WatchList.of(["a"])

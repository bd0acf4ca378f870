"""Messages that stand for several alerts: those of an episode, or those of a storm.

Each has the form of an alert, so that every receiver and every webhook's `body` can take it.
"""

from collections import Counter
from typing import Any

import msgspec

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import MAX_NODES, SERVICE, SEVERITIES, Alert, Status, name_for
from graphvigil.stream.events.times import format_time

_LISTED = 100
_FIELDS = "incident", "episode", "id", "status", "detector", "severity", "time", "score", "summary"
_NAMED = 5


def of_episode(episode: str, status: Status, alerts: list[Alert]) -> Alert:
    """Return the message about an episode, from the last alert of each of its incidents. It is
    that of the lead incident, with the nodes and the tags of all."""
    alerts = _ranked(alerts)
    lead, nodes = alerts[0], sorted({node for alert in alerts for node in alert.nodes})
    summary, more = lead.summary, len(alerts) - 1
    if more and status == "resolved":
        summary = f"All {len(alerts):,} incidents of the episode have resolved."
    elif more:
        summary += f" The episode has {len(alerts):,} incidents: {_by_detector(alerts)}."
    node_count = max(len(nodes), *(alert.evidence["node_count"] for alert in alerts))
    return msgspec.structs.replace(
        lead,
        id=name_for(episode, status, sorted(alert.id for alert in alerts)),
        status=status,
        episode=episode,
        merged_episodes=[],
        time=max((alert.time for alert in alerts), key=parse_time),
        nodes=nodes[:MAX_NODES],
        summary=summary,
        evidence=lead.evidence | {"node_count": node_count, "incident_count": len(alerts)},
        backfill=all(alert.backfill for alert in alerts),
        **_shared(alerts),
    )


def of_storm(messages: list[Alert], now: float) -> Alert:
    """Return the one message that is sent in place of too many."""
    statuses = Counter(message.status for message in messages)
    counted = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    what = "episodes" if messages[0].incidents else "incidents"
    subjects = {m.episode if m.incidents else m.incident for m in messages}
    summary = (
        f"A storm of alerts. This message stands for {len(messages):,} about {len(subjects):,} "
        f"{what}: {counted}. By detector: {_by_detector(messages)}. While the storm lasts, one "
        "such message comes each minute."
    )
    name, time = name_for("storm", [message.id for message in messages]), format_time(now)
    evidence = {"opened": time, "node_count": 0, "problem": "storm", "statuses": dict(statuses)}
    evidence |= {"by_detector": dict(Counter(message.detector for message in messages))}
    evidence |= {"incident_count": len(subjects)}
    alert = Alert(name, name, "firing", SERVICE, "health", time, [], 0.0, summary, evidence)
    return msgspec.structs.replace(alert, raised=time, episode=name, **_shared(_ranked(messages)))


def _ranked(alerts: list[Alert]) -> list[Alert]:
    """Return alerts with the open incidents first, and among those the more severe."""
    return sorted(alerts, key=lambda alert: (alert.status == "resolved", -alert.rank))


def _shared(alerts: list[Alert]) -> dict[str, Any]:
    return {
        "severity": SEVERITIES[max(alert.rank for alert in alerts)],
        "tags": sorted({tag for alert in alerts for tag in alert.tags}),
        "incidents": [{key: getattr(alert, key) for key in _FIELDS} for alert in alerts[:_LISTED]],
    }


def _by_detector(alerts: list[Alert]) -> str:
    counts = Counter(alert.detector for alert in alerts).most_common()
    named = ", ".join(f"{count:,} of {detector}" for detector, count in counts[:_NAMED])
    return named + f" and {sum(n for _, n in counts[_NAMED:]):,} of others" * (len(counts) > _NAMED)

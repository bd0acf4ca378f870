"""Gathers the matches of a rule with a window into groups, and decides when a group is worth an
alert.

A group *meets* the rule at every match, or with `having` whenever its matches of the last `within`
satisfy it. That opens a *streak*, which becomes one incident. `groups` takes each match to its
group, `windows` keeps the aggregates, and `streaks` writes the *notices*, the records from which
alerts are made.
"""

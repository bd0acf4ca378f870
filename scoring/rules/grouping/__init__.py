"""Gathers the matches of a rule with a window into groups, and says when a group is worth a notice.

A group *meets* the rule at every match, or with `having` whenever its matches of the last `within`
satisfy it. That opens a *streak*, which becomes one incident. `groups` takes each match to its
group, `windows` keeps the aggregates, and `streaks` gives the notices.
"""

"""Rules: templates of which every match, or every group that meets a condition, is an alert.

A rule keeps its own nodes and edges, so its jobs never read the live graph. An event goes:

1. from the archive to `detectors.matching`, which takes the edges that fit the template;
2. to `scoring.rules.matcher`, which applies them in the order of time, searches outward from each,
   and adds the matches to their groups' windows;
3. to `streaks` and `alerting`, where the groups that changed become incidents and alerts.

`late` matches again, from the archive, the times of events that came too late for step 2.
"""

"""Pattern matching on arrays: templates, rules over edge events, and the scoring of subgraph
outliers. No I/O."""

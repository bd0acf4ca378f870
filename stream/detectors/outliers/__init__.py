"""The subgraph detector, which alerts on the outlying matches of a template."""

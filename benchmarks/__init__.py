"""Each figure is printed beside its baseline from the same run. See docs/benchmarks.md."""

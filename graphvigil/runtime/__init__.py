"""The bottom layer, which imports nothing else of ours: kernels, times, processes and progress."""

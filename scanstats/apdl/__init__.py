"""Compiles APDL, a language for scan statistics (Chen, 2015). docs/apdl.md is the reference.

`syntax` parses; `statements` and `expressions` run the program on symbols (`algebra`); `structure`
derives the statistic and `rules` sorts the constraints; `model` binds the result to data.
"""

"""From bytes to columns: the readers of file formats, data frames and graphs.

`sheets.FORMATS` lists the file formats by suffix, and is where a new one is registered.
"""

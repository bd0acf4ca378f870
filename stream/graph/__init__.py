"""The live graph: what is in it now, and what it held during a period."""

"""The live graph: its present nodes and edges, and the edges that it held during a past period."""

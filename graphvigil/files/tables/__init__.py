"""From columns to roles: reads a table as nodes, edges, counts, cases or areas, and checks it."""

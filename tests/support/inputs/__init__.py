"""Events, counts and tables to feed the product."""

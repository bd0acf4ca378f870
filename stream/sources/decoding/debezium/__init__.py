"""Debezium's change events. `changes` reads one, and `rows` works out the events that it makes."""

"""Turns a source's records into events: JSON, Avro, a user's mappings, and Debezium."""

"""Debezium's change events. The `decoder` reads them as `changes`, `drafts` the events of each
changed row, and has `rows` compare those with the ones that the row made before."""

"""Turns Debezium's database change records into events. `decoder` parses them with `changes`,
`drafts` maps each changed row to events, and `rows` compares those with the row's earlier
events."""

"""What `graphvigil init` guesses about a set of files in order to write a configuration."""

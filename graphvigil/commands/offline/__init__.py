"""The commands that work on files, with no service and no state of their own."""

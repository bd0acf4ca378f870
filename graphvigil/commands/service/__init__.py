"""The commands that run the service, feed it, or look after its state."""

"""Kills a service at chosen steps, and checks what it recovers."""

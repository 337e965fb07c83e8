"""Byte formats, which know nothing of episodes."""

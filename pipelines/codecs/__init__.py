"""This package decodes and encodes byte formats, and knows nothing of episodes."""

"""This package simulates a small decision problem, and writes a messy log of it."""

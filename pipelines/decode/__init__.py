"""Decoding turns the columns that a log has into the roles and types that the stages know."""

"""What a dated build takes over from earlier days, and what it leaves for the next."""

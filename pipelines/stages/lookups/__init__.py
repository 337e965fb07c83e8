"""A lookup adds the row of another table to each row of the log. Only a build that has one imports this package."""

"""From the columns that a log has to the roles that the stages know."""

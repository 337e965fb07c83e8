"""What the tasks measure of the data, and how those measures merge."""

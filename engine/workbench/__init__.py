"""What rule authors work with: checking, explaining, linting, bisecting and reporting."""

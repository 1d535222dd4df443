"""One module a command; each defines `command` and imports heavy libraries inside it."""

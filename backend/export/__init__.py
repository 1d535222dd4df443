"""`rewrite compile`: a program as an object file, with its weights and a C interface."""

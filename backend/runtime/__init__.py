"""Plans a model for its input shapes and runs it, natively and on the host."""

"""Surgery on a model's inputs and outputs, before any rule runs: cuts, names and shapes."""

"""Terms, the solver, and the cases into which a proof splits."""

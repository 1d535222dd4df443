"""Graph access, matching, rewriting, placement, equivalence and fuzzing."""

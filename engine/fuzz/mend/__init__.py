"""Search for the least condition under which a refuted rule is right."""

"""Whether two models compute the same thing: the oracle, and the contracts that rules promise."""

"""Whether two whole models compute the same, within what the rules between them promise."""

"""How long a proof may take. The command line reads this, so it imports nothing slow."""

DEFAULT_SECONDS = 25.0  # of CPU time, for one rule
QUESTION_SECONDS = 10.0  # for z3 to come back from one question, or its process is ended
MOST_SECONDS = 86_400.0

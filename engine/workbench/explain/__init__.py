"""Why a rule does not fire, and patterns to start from."""

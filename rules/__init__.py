"""The built-in rule sets. YAML only."""

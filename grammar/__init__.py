"""The syntax of rule files: YAML with source spans, and the pattern language."""

"""From YAML to checked sections and steps."""

"""From a config to a published result."""

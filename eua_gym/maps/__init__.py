"""The static map of an allocation, readable from a few users to a million."""

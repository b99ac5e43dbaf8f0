"""Sources of instances. A generator is any function from a NumPy Generator to an instance."""

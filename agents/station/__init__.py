"""Station assignment without learning: scripted policies and centralized schedulers."""

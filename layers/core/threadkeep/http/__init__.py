"""Serves the operations over HTTP. Lambda and `threadkeep serve` use the same router."""

"""Fits the token estimate and judges it on held-out text. Run `refit`, in this folder."""

"""Layers, routing and losses that methods share."""

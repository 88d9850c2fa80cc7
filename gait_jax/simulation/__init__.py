"""Procedural 3-D walkers. Start reading at `scenes`.

Lengths are in meters, and angles in radians unless stated otherwise. x points in the walking
direction, y to the left and z up.
"""

"""Measurements of a fixed policy: how right an algorithm's credit is, and whether a role is lazy."""

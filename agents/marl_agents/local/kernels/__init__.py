"""Decoding, and attention for training, in C. On an x86 CPU they save the time between torch's operations."""

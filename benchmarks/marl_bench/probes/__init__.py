"""Tiny games that each isolate one difficulty of credit, and a table of logits that learns them in milliseconds."""

"""Decoding in C, on an x86 CPU. With few tokens, torch's small operations take as long as the products between them."""

"""A run around its RL: the held-out tasks, the warm start, the scores, and their order."""

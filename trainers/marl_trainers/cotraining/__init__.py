"""Co-training on Ray: a driver, an RL loop for each role in an actor of its own, and a mailbox between them."""

"""Co-training on Ray: a driver, a trainer for each role in an actor of its own, and a mailbox between them."""

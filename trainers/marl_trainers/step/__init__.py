"""One step of RL, in `loop.py`: collect, examples, update, and the bridge to the loss of TRL."""

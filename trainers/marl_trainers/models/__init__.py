"""The models of a run: loading them, their weights, who plays which role, saving and serving."""

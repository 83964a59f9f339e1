"""From a recipe to its cells, and their execution. Nothing here prints: it returns notes."""

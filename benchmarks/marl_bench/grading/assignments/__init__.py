"""One module of checks an assignment. They ship in the wheel, so none may hold a solution."""

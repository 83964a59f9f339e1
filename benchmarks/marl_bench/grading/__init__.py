"""The course's autograder, `marl grade`, and the kit that its assignments use."""

"""Settings flow one way: a request holds what the user asked, `resolve` fills in the rest, and a plan holds it."""

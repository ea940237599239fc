"""`tracecap demo`: the whole story on the twin."""

"""What every reader builds on: a foreign file, and the channels found in it."""

"""What monitoring tools print or store, where it is not a delimited table."""

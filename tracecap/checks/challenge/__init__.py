"""A load pattern made from a nonce, which proves that a sensor is on a GPU now."""

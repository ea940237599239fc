"""Tell from a GPU's power draw whether it is training, running inference or doing other work."""

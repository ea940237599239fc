"""Reading tables of text as people and instruments really save them."""

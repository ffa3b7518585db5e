"""Tables as people and agencies save them."""

"""The observations that a study names, and how members are judged by them."""

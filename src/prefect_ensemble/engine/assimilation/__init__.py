"""Taking in observations: members meet at each observed label, are updated, and go on."""

"""Which server has which tablet, and when tablets split, merge and move."""

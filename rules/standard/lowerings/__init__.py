"""Further ways to build standard operators, for the targets that lack them. The engine picks among them."""

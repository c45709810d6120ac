"""How the values of each annotation are stored. `codec` is the way in."""

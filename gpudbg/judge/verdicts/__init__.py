"""From the findings of all runs to one verdict, with no recipe."""
